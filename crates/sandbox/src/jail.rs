//! Confines a command with bubblewrap.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::process_usage::MAX_THREADS;
use crate::{
    BRIDGE_COMMAND, Ending, Environment, ExceededLimit, Folder, Launch, Limits, bridge,
    process_usage,
};

/// The system paths that programs need to run. The rest of `/etc` may hold secrets.
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
];
const NETWORK: &[&str] = &["/etc/resolv.conf"];
const ISOLATION: &[&str] = &[
    "--unshare-all",
    "--unshare-user",
    "--disable-userns",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
    "--new-session",
    "--seccomp",
    "3",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
];
/// The shell script that sets resource limits and runs bubblewrap, which reads the system-call filter
/// from descriptor 3. `--die-with-parent` follows the parent's thread, and a runtime's threads come
/// and go. So a shell stays between the two, which it would not if bubblewrap were its last command.
const WRAPPER: &str = r#"ulimit -c 0 && ulimit -d "$0" || exit
filter=$1; shift; exec 4<&0
printf "$filter" | "$@" 3<&0 <&4 4<&-; exit $?"#;
const PROBE: Limits = Limits {
    time: Duration::from_secs(10),
    output_bytes: 4096,
    disk_mb: u32::MAX,
};
const SERVER_USAGE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a confined command may reach.
#[derive(Clone, Debug, Default)]
pub struct JailConfig {
    /// The only folder in which the command's changes last.
    pub folder: PathBuf,
    /// The paths that the command may read, beside the system's programs.
    pub read: Vec<PathBuf>,
    /// Whether the command shares the host's network.
    pub network: bool,
    /// The socket of a [`crate::Proxy`] that the command may use.
    pub proxy: Option<PathBuf>,
    /// The memory limit for all of the command's processes together. Its `/tmp` may hold as much
    /// again.
    pub memory_mb: u32,
    /// The paths of which the command must never see any part.
    pub secret: Vec<PathBuf>,
    /// The paths that the command must not see whole, such as the user's home. `folder` and `read`
    /// may lie inside them.
    pub private: Vec<PathBuf>,
}

/// Confines commands to [`JailConfig`] that have been checked.
#[derive(Clone, Debug)]
pub struct Jail {
    folder: PathBuf,
    memory_mb: u32,
    /// The part of the command line that comes before the confined command.
    prefix: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mount {
    Read,
    Write,
    Mask,
}

impl Jail {
    /// Checks `walls`, and makes a jail from them. If they would not confine a command, the error
    /// gives the cause and the remedy.
    pub fn new(walls: &JailConfig) -> Result<Self, String> {
        let filter = filter_for_printf(u64::from(walls.memory_mb) << 20)?;
        let folder = resolve(&walls.folder)?;
        if !folder.is_dir() {
            return Err(format!("{} is not a folder; name one", folder.display()));
        }
        let mounts = mounts(walls, &folder)?;
        let memory = (u64::from(walls.memory_mb) << 20).to_string();
        let mut prefix = Vec::from_iter(["/bin/sh", "-c", WRAPPER].map(OsString::from));
        prefix.extend([
            (u64::from(walls.memory_mb) << 10).to_string().into(),
            filter.into(),
            bubblewrap()?.into(),
        ]);
        prefix.extend(ISOLATION.iter().map(OsString::from));
        if walls.network {
            prefix.push("--share-net".into());
        }
        prefix.extend(
            [
                "--size", &memory, "--tmpfs", "/tmp", "--size", "67108864", "--tmpfs", "/dev/shm",
            ]
            .map(Into::into),
        );

        // The kernel lets root change its settings in /proc/sys without any capability.
        let mut read_only = Vec::from(["/proc", "/dev", "/"].map(PathBuf::from));
        for (path, mount) in mounts {
            let (option, source) = match mount {
                Mount::Read => ("--ro-bind", Some(path.as_path())),
                Mount::Write => ("--bind", Some(path.as_path())),
                Mount::Mask if path.is_dir() => {
                    read_only.push(path.clone());
                    ("--tmpfs", None)
                }
                Mount::Mask => ("--ro-bind", Some(Path::new("/dev/null"))),
            };
            prefix.push(option.into());
            if let Some(source) = source {
                prefix.push(source.into());
            }
            prefix.push(path.into());
        }
        if let Some(socket) = &walls.proxy {
            let program = std::env::current_exe().map_err(|error| error.to_string())?;
            for (source, path) in [(&program, bridge::PROGRAM), (socket, bridge::SOCKET)] {
                prefix.extend(["--ro-bind".into(), source.into(), path.into()]);
            }
        }
        prefix.extend(
            read_only
                .into_iter()
                .flat_map(|path| ["--remount-ro".into(), path.into()]),
        );
        prefix.extend(["--chdir".into(), folder.clone().into(), "--".into()]);
        if walls.proxy.is_some() {
            prefix.extend([bridge::PROGRAM, BRIDGE_COMMAND, "--"].map(OsString::from));
        }
        Ok(Self {
            folder,
            memory_mb: walls.memory_mb,
            prefix,
        })
    }

    /// Finds out whether this machine can confine a command, and if not, how to fix that.
    pub async fn probe(&self) -> Result<(), String> {
        let ran = self
            .run("true", Environment::new(), PROBE)
            .await
            .map_err(|error| error.to_string())?;
        if ran.ending == Ending::Exited(0) {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&ran.stderr.bytes);
        let remedy = if stderr.contains("Unknown option") {
            "install bubblewrap 0.8 or later"
        } else {
            "let this user make user namespaces: on Ubuntu 24.04 and later, give bwrap an AppArmor profile with \
             `userns,`; in Docker, use `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
             --security-opt systempaths=unconfined`; elsewhere, check the sysctl user.max_user_namespaces"
        };
        Err(format!(
            "bubblewrap cannot isolate a command here ({}); {remedy}",
            stderr.trim()
        ))
    }

    /// The launch that runs `command` inside the jail.
    ///
    /// A variable such as `LD_LIBRARY_PATH` would make bubblewrap itself load what a command has
    /// left in the folder, and anybody can read a command line. So each variable passes under
    /// another name, and a shell inside sets it.
    pub fn confine(&self, command: Vec<OsString>, mut env: Environment) -> Launch {
        env.extend(["HOME", "TMPDIR"].map(|name| (name.into(), "/tmp".into())));
        // Within its own user namespace, the kernel counts only the jail's threads toward this, and
        // holds any user but root to it. Dash and Bash name the limit differently.
        let most = 2 * MAX_THREADS;
        let mut script = format!("ulimit -u {most} 2>/dev/null || ulimit -p {most} 2>/dev/null; ");
        let mut wrapped = Environment::new();
        for (index, (name, value)) in env.into_iter().enumerate() {
            script += &format!("export \"$WARDKEY_ENV_{index}\"; unset WARDKEY_ENV_{index}; ");
            wrapped.insert(
                format!("WARDKEY_ENV_{index}").into(),
                [name, value].join("=".as_ref()),
            );
        }
        let unwrap = ["/bin/sh", "-c", &(script + "exec \"$@\""), "sh"]
            .map(OsString::from)
            .into();
        Launch {
            command: [self.prefix.clone(), unwrap, command].concat(),
            env: wrapped,
            folder: self.folder.clone(),
        }
    }

    /// Waits until the long-lived process tree under the process `root` is past a limit.
    pub async fn watch(&self, root: u32) -> ExceededLimit {
        process_usage::watch(root, self.memory_mb, None, SERVER_USAGE_CHECK_INTERVAL).await
    }

    /// The jail's folder, for the file tools.
    pub fn folder(&self) -> Folder {
        Folder::new(self.folder.clone())
    }

    pub(crate) fn memory_mb(&self) -> u32 {
        self.memory_mb
    }
}

/// The mounts that `walls` call for, in the order of their paths, so that an inner mount comes
/// after the one that it lies in.
fn mounts(walls: &JailConfig, folder: &Path) -> Result<BTreeMap<PathBuf, Mount>, String> {
    let existing = |paths: &[PathBuf]| {
        Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()))
    };
    let secret = existing(&walls.secret);
    let private = existing(&walls.private);
    let read = walls
        .read
        .iter()
        .map(|path| resolve(path))
        .collect::<Result<Vec<_>, _>>()?;
    let remedy = "which the sandbox must not see; give it a folder of its own";
    if let Some(inner) = secret
        .iter()
        .chain(&private)
        .find(|path| path.starts_with(folder))
    {
        return Err(format!(
            "{} holds {}, {remedy}",
            folder.display(),
            inner.display()
        ));
    }
    for shown in read.iter().map(PathBuf::as_path).chain([folder]) {
        let outer = secret.iter().find(|path| shown.starts_with(path));
        let reserved = ["/", "/proc", "/dev"]
            .into_iter()
            .map(Path::new)
            .find(|path| shown == *path);
        if let Some(outer) = outer
            .or(private.iter().find(|path| shown == *path))
            .map(PathBuf::as_path)
            .or(reserved)
        {
            return Err(format!(
                "{} would show {}, {remedy}",
                shown.display(),
                outer.display()
            ));
        }
    }

    let system = SYSTEM
        .iter()
        .chain(NETWORK.iter().filter(|_| walls.network))
        .map(PathBuf::from);
    let mut mounts = BTreeMap::from_iter(
        system
            .filter(|path| path.exists())
            .chain(read)
            .map(|path| (path, Mount::Read)),
    );
    // A path can be seen under more than one name, as /usr/lib is under /lib.
    let views = Vec::from_iter(
        mounts
            .keys()
            .filter_map(|path| Some((path.canonicalize().ok()?, path.clone()))),
    );
    for hidden in secret.iter().chain(&private) {
        let names = views
            .iter()
            .filter_map(|(real, view)| Some(view.join(hidden.strip_prefix(real).ok()?)));
        mounts.extend(names.map(|name| (name, Mount::Mask)));
    }
    mounts.insert(folder.to_owned(), Mount::Write);
    Ok(mounts)
}

/// The system-call filter, as a format from which `printf` writes its bytes.
#[cfg(target_os = "linux")]
fn filter_for_printf(memory_bytes: u64) -> Result<String, String> {
    let program = crate::syscall_filter::program(memory_bytes)?;
    Ok(program.iter().map(|byte| format!("\\{byte:o}")).collect())
}

#[cfg(not(target_os = "linux"))]
fn filter_for_printf(_: u64) -> Result<String, String> {
    Err("the sandbox needs Linux; run Wardkey in a Linux container or virtual machine".to_owned())
}

fn resolve(path: &Path) -> Result<PathBuf, String> {
    path.canonicalize()
        .map_err(|error| format!("{} cannot be used ({error}); make it first", path.display()))
}

/// Finds `bwrap` in the absolute entries of `PATH`. A relative entry could lead into the folder,
/// where a confined command can put a program.
fn bubblewrap() -> Result<PathBuf, String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join("bwrap"));
    candidates.find(|program| program.is_absolute() && program.is_file()).ok_or_else(|| {
        "the sandbox needs bubblewrap, and no `bwrap` is on the PATH; install it, as with `apt install bubblewrap`"
            .to_owned()
    })
}
