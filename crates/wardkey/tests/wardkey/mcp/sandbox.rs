//! The walls, from inside. Every file and socket that a command reaches for is the test's own.

use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::command::wardkey_with;
use crate::harness::token;

pub(super) const SANDBOX: &str = r#"
gateway.hold_seconds = 0
rules = [{ id = "sandbox", tools = ["sandbox_*"], then = "allow", waive = ["untrusted"] }]
sandbox.folder = "work"
"#;

fn sandbox(more: &str) -> (Server, Agent) {
    start(folder(), &format!("{SANDBOX}{more}"))
}

fn shell(agent: &Agent, command: &str) -> Value {
    let result = agent.call("sandbox_shell", json!({ "command": command }));
    assert!(result["structuredContent"].is_object(), "{result}");
    result["structuredContent"].clone()
}

/// How many processes have `mark` on their command line.
fn marked(mark: &str) -> usize {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines
        .filter(|line| String::from_utf8_lossy(line).contains(mark))
        .count()
}

#[test]
fn a_command_changes_only_its_folder_and_sees_nothing_of_wardkey_or_the_network() {
    let (server, agent) = sandbox("sandbox.read = ['.']\nsandbox.env.MODE = 'plain'");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (base, port) = (
        server.folder.path().display(),
        listener.local_addr().unwrap().port(),
    );
    assert_eq!(
        shell(
            &agent,
            "echo $MODE > made; cat ../server.py > /tmp/own && exit 3"
        )["exit_code"],
        3
    );
    assert_eq!(server.read("work/made"), "plain\n");
    for command in [
        "test -e /tmp/own".to_owned(),
        "touch ../outside".to_owned(),
        "touch /made".to_owned(),
        "touch /dev/made".to_owned(),
        format!("cat {base}/wardkey-data/admin.key"),
        "grep folder ../wardkey.toml".to_owned(),
        "env | grep TEST_".to_owned(),
        "grep -a 'ser[v]e.--listen' /proc/*/cmdline".to_owned(),
        "grep '^Cap.*[1-9a-f]' /proc/self/status | grep -v ':.0*$'".to_owned(),
        "unshare --user true".to_owned(),
        "grep ' /proc proc rw' /proc/self/mounts".to_owned(),
        format!("bash -c 'echo > /dev/tcp/127.0.0.1/{port}'"),
    ] {
        let ran = shell(&agent, &command);
        assert!(
            ![0, 127].contains(&ran["exit_code"].as_i64().unwrap()),
            "{command}: {ran}"
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err() && !server.path("outside").exists());
}

#[test]
fn a_variable_for_commands_does_not_reach_what_builds_the_walls() {
    let (server, agent) =
        sandbox("sandbox.env = { LD_DEBUG = 'libs', LD_DEBUG_OUTPUT = '../outside' }");
    assert_eq!(shell(&agent, "test $LD_DEBUG = libs")["exit_code"], 0);
    let mut names = fs::read_dir(server.folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with("outside")));
}

#[test]
fn the_limits_on_time_memory_processes_and_output_hold() {
    let (_server, agent) = sandbox("sandbox.timeout_seconds = 1\nsandbox.output_kb = 1");
    let mark = token();
    let ran = shell(
        &agent,
        &format!("echo begun; trap '' TERM; setsid sh -c 'sleep 600; : {mark}' & yes >&2"),
    );
    assert_eq!(
        [&ran["stopped"], &ran["stdout"]],
        ["it timed out after 1 seconds", "begun\n"]
    );
    assert!(
        ran["stderr"].as_str().unwrap().len() < 1100
            && ran["stderr"].as_str().unwrap().ends_with("more bytes]")
    );
    eventually("the tree to end", || (marked(&mark) == 0).then_some(()));

    let (_server, agent) = sandbox("sandbox.memory_mb = 64");
    let hog = |megabytes| format!("dd if=/dev/zero bs={megabytes}M count=1 | sleep 600");
    assert!(
        shell(&agent, "dd if=/dev/zero of=/dev/null bs=200M count=1")["stderr"]
            .as_str()
            .unwrap()
            .contains("memory exhausted")
    );
    assert_eq!(
        shell(&agent, &format!("{0} & {0} & {0}", hog(40)))["stopped"],
        "its processes together took more than 64 MB of memory"
    );
    assert!(
        shell(&agent, "head -c 100M /dev/zero > /tmp/big")["stderr"]
            .as_str()
            .unwrap()
            .contains("No space")
    );
    let (_server, agent) = sandbox("");
    assert_eq!(
        shell(&agent, "for i in $(seq 600); do sleep 600 & done; wait")["stopped"],
        "it started more than 512 processes"
    );
}

#[test]
fn shared_memory_threads_and_the_disk_have_limits_too_and_rare_system_calls_are_missing() {
    let python = |agent: &Agent, code: &str| shell(agent, &format!("python3 -c '{code}'"));
    let (_server, agent) = sandbox("sandbox.memory_mb = 64\nsandbox.disk_mb = 8");
    let hoard = |count, megabytes| {
        let code = format!(
            "import mmap, time\nkept = [mmap.mmap(-1, {megabytes} << 20) for _ in range({count})]\ntime.sleep(600)"
        );
        python(&agent, &code)
    };
    assert!(
        hoard(1, 256)["stderr"]
            .to_string()
            .contains("Cannot allocate memory")
    );
    assert_eq!(
        hoard(8, 32)["stopped"],
        "its processes together took more than 64 MB of memory"
    );
    let writer = "while :; do head -c 4M /dev/zero >> big; sleep 0.02; done";
    assert_eq!(
        shell(&agent, writer)["stopped"],
        "it added more than 8 MB to the disk"
    );

    // These are `io_uring_setup`, which has one number everywhere, and a large System V segment.
    let calls = "import ctypes\nc = ctypes.CDLL(None, use_errno=True)\n\
        print(c.syscall(425, 1, 0), ctypes.get_errno(), c.shmget(0, 1 << 20, 0o1600), c.shmget(0, 56, 0o1600))";
    assert_eq!(python(&agent, calls)["stdout"], "-1 38 -1 0\n");

    let (_server, agent) = sandbox("sandbox.env.MALLOC_ARENA_MAX = '1'");
    let threads = "import _thread, time\n_thread.stack_size(65536)\n\
        for _ in range(2100): _thread.start_new_thread(time.sleep, (600,))\ntime.sleep(600)";
    assert_eq!(
        python(&agent, threads)["stopped"],
        "it started more than 2048 threads"
    );
}

#[test]
fn a_command_reaches_the_named_hosts_alone_and_the_policy_knows() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = Server::start("# only its health check is used");
    let (server, agent) = sandbox(&format!("sandbox.hosts = ['{}']", host.address));
    let python = |code: String| shell(&agent, &format!("python3 -c '{code}'"));
    let get = |address: &dyn std::fmt::Display| {
        python(format!(
            "import urllib.request as r; print(r.urlopen(\"http://{address}/healthz\").read())"
        ))
    };
    assert_eq!(get(&host.address)["stdout"], "b'ok\\n'\n");
    assert!(
        get(&other.local_addr().unwrap())["stderr"]
            .to_string()
            .contains("403")
    );
    let tunnel = format!(
        "import http.client as h, os; c = h.HTTPConnection(os.environ[\"https_proxy\"][7:]); c.set_tunnel(\"{}\"); \
         c.request(\"GET\", \"/healthz\"); print(c.getresponse().status)",
        host.address
    );
    assert_eq!(python(tunnel)["stdout"], "200\n");
    assert_eq!(shell(&agent, "exit 7")["exit_code"], 7);
    assert_eq!(shell(&agent, "kill -TERM $$")["exit_code"], 143);
    assert_eq!(shell(&agent, "echo $no_proxy")["stdout"], "localhost,::1\n");

    server
        .wardkey("check")
        .says(0, "the rule `sandbox` waives a label");
    let policy = server.admin().get("/v1/policy").to_string();
    assert_eq!(policy.matches("\"internal\":true").count(), 1, "{policy}");
}

#[test]
fn the_whole_tree_ends_with_its_command_its_client_or_wardkey() {
    let (mut server, agent) = sandbox("");
    let detached = |mark: &str| {
        format!(
            "setsid sh -c 'touch {mark}; sleep 600; : {mark}' & until test -e {mark}; do :; done"
        )
    };
    let ended = |mark: &str| eventually("the tree to end", || (marked(mark) == 0).then_some(()));
    let mark = token();
    assert_eq!(shell(&agent, &detached(&mark))["exit_code"], 0);
    ended(&mark);
    for kills in [false, true] {
        let mark = token();
        let link = agent.begin(
            "sandbox_shell",
            json!({ "command": format!("{}; sleep 600", detached(&mark)) }),
        );
        eventually("it to start", || {
            server.path("work").join(&mark).exists().then_some(())
        });
        assert!(marked(&mark) > 0);
        if kills {
            server.process.kill().unwrap()
        } else {
            drop(link)
        }
        ended(&mark);
    }
}

#[test]
fn no_path_link_or_race_leads_a_file_tool_out_of_the_folder() {
    let (server, agent) = sandbox("agents.support.budget.repeats = 10000");
    fs::create_dir(server.path("outside")).unwrap();
    server.write("outside/file", "outside");
    symlink(server.path("outside"), server.path("work/folder")).unwrap();
    symlink(server.path("outside/file"), server.path("work/link")).unwrap();
    fs::hard_link(server.path("outside/file"), server.path("work/hard")).unwrap();
    shell(&agent, "mkfifo pipe");
    let absolute = server.path("outside/file").display().to_string();
    for path in [
        "../outside/file",
        &absolute,
        "a/../../outside/file",
        "folder/file",
        "link",
        "./hard",
        "pipe",
        "a\0",
    ] {
        for tool in [
            "sandbox_read_file",
            "sandbox_delete_file",
            "sandbox_list_files",
        ] {
            assert_refused(&agent.call(tool, json!({ "path": path })), "had no effect");
        }
        assert_refused(
            &agent.call(
                "sandbox_write_file",
                json!({ "path": path, "content": "x" }),
            ),
            "had no effect",
        );
    }
    assert_eq!(
        agent.call(
            "sandbox_write_file",
            json!({ "path": "hard", "content": "x" })
        )["isError"],
        false
    );

    fs::create_dir(server.path("work/real")).unwrap();
    let is_done = AtomicBool::new(false);
    let said = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                for name in ["work/real", "work/folder"] {
                    let _ = fs::rename(server.path(name), server.path("work/swapped"));
                    let _ = fs::rename(server.path("work/swapped"), server.path(name));
                }
            }
        });
        let attempt = |_| {
            agent.call(
                "sandbox_write_file",
                json!({ "path": "swapped/file", "content": "inside" }),
            );
            agent.call("sandbox_read_file", json!({ "path": "swapped/file" }))["content"][0]["text"]
                .clone()
        };
        let said = Vec::from_iter((0..40).map(attempt));
        is_done.store(true, Ordering::Relaxed);
        said
    });
    assert!(!said.contains(&json!("outside")));
    assert_eq!(
        (
            server.read("outside/file").as_str(),
            fs::read_dir(server.path("outside")).unwrap().count()
        ),
        ("outside", 1)
    );
}

#[test]
fn files_are_written_read_listed_and_deleted() {
    let (server, agent) = sandbox("");
    agent.call(
        "sandbox_write_file",
        json!({ "path": "notes/día 1.txt", "content": "héllo\r\n" }),
    );
    assert_eq!(
        agent.call("sandbox_read_file", json!({ "path": "notes/día 1.txt" }))["content"][0]["text"],
        "héllo\r\n"
    );
    let listed = agent.call("sandbox_list_files", json!({ "path": "notes/" }));
    assert_eq!(
        listed["content"][0]["text"],
        r#"{"entries":[{"name":"día 1.txt","type":"file","bytes":8}]}"#
    );
    agent.call("sandbox_delete_file", json!({ "path": "notes/día 1.txt" }));
    assert_refused(
        &agent.call("sandbox_read_file", json!({ "path": "notes/día 1.txt" })),
        "no such file",
    );
    server.write("work/big", vec![b'a'; (4 << 20) + 1]);
    assert_refused(
        &agent.call("sandbox_delete_file", json!({ "path": "big" })),
        "over 4 MiB",
    );
}

#[test]
fn without_isolation_it_refuses_and_says_how_to_get_it() {
    let (server, agent) = sandbox("");
    wardkey_with(server.folder.path(), &[("PATH", "/nowhere")], "check")
        .says(0, "apt install bubblewrap");
    wardkey_with(
        server.folder.path(),
        &[("HOME", server.path("work").to_str().unwrap())],
        "check",
    )
    .says(0, "must not see");
    server.write(
        "wardkey.toml",
        SANDBOX.replace("\"work\"", "\"wardkey-data\""),
    );
    eventually("the new config", || {
        server
            .read("log")
            .contains("will refuse every call")
            .then_some(())
    });
    assert_refused(
        &agent.call("sandbox_shell", json!({ "command": "touch made" })),
        "give it a folder of its own",
    );
    assert_refused(
        &agent.call("sandbox_read_file", json!({ "path": "admin.key" })),
        "give it a folder of its own",
    );
    assert!(!server.path("wardkey-data/made").exists());
}

#[test]
fn a_confined_server_reads_only_its_own_folder() {
    let folder = folder();
    fs::copy(
        folder.path().join("shop.json"),
        folder.path().join("work/shop.json"),
    )
    .unwrap();
    let found = std::process::Command::new("python3")
        .args([
            "-c",
            "import sys; print(sys.executable, sys.base_prefix, sys.prefix)",
        ])
        .output();
    let found = String::from_utf8(found.unwrap().stdout).unwrap();
    let [python, base, prefix] = Vec::from_iter(found.split_whitespace())[..] else {
        panic!("{found}")
    };
    let confined = format!(
        "command = ['{python}', '../server.py', 'shop']\nsandbox = {{ folder = 'work', read = ['server.py', '{base}', '{prefix}'] }}"
    );
    let (server, agent) = start(folder, &format!("{POLICY}[mcp.shop]\n{confined}"));
    assert_eq!(
        agent.call("shop_look", json!({ "do": "read", "path": "shop.json" }))["isError"],
        false
    );
    let beyond = json!({ "name": "shop_look", "arguments": { "do": "read", "path": server.path("other.json") } });
    assert!(
        agent.error("tools/call", beyond)["message"]
            .as_str()
            .unwrap()
            .contains("FileNotFoundError")
    );
}
