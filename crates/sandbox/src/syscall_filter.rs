//! The seccomp program that a confined command runs under.
//!
//! It keeps a command from the parts of the kernel that ordinary programs never use, and from the
//! ways of taking memory or disk space that no limit would count.

use libc::{c_long, sock_filter};

/// The kernel's name for the one calling convention that is allowed.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(target_arch = "aarch64") {
    Some(0xc000_00b7)
} else {
    None
};
/// Calls of the x32 convention have x86-64's name, and numbers from here on.
const FIRST_X32_NUMBER: u32 = 0x4000_0000;
/// The largest System V segment. A segment counts toward no process, and PostgreSQL needs a small one.
const MAX_SEGMENT_BYTES: u64 = 16 << 10;

/// These answer as on a kernel that lacks them, so that a program falls back on others.
const MISSING: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_memfd_secret,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_mq_open,
    libc::SYS_msgget,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_semget,
    libc::SYS_setns,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];

// Where the parts of a system call are, in what the kernel shows a filter.
const NUMBER: u32 = 0;
const CONVENTION: u32 = 4;
const SECOND_ARGUMENT: u32 = 24;
const FOURTH_ARGUMENT: u32 = 40;

/// The program's bytes, for a command that may use `memory_bytes`.
pub(crate) fn program(memory_bytes: u64) -> Result<Vec<u8>, String> {
    let architecture = ARCHITECTURE.ok_or("the sandbox needs an x86-64 or ARM64 processor")?;
    let shared_and_anonymous = (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u32;
    let mut program = vec![
        load(CONVENTION),
        jump(libc::BPF_JEQ, architecture, 1, 0),
        fail(libc::ENOSYS),
        load(NUMBER),
        jump(libc::BPF_JGE, FIRST_X32_NUMBER, 0, 1),
        fail(libc::ENOSYS),
    ];
    for number in MISSING {
        program.extend(on_call(*number, &[fail(libc::ENOSYS)]));
    }
    // This takes disk space with no write. The C library then writes instead.
    program.extend(on_call(libc::SYS_fallocate, &[fail(libc::EOPNOTSUPP)]));
    program.extend(on_call(libc::SYS_shmget, &limit_size(MAX_SEGMENT_BYTES)));
    let if_shared_and_anonymous = [
        load(FOURTH_ARGUMENT),
        statement(libc::BPF_ALU | libc::BPF_AND, shared_and_anonymous),
        jump(libc::BPF_JEQ, shared_and_anonymous, 1, 0),
        allow(),
    ];
    let mmap = [&if_shared_and_anonymous[..], &limit_size(memory_bytes)].concat();
    program.extend(on_call(libc::SYS_mmap, &mmap));
    program.push(allow());

    let mut bytes = Vec::new();
    for sock_filter { code, jt, jf, k } in program {
        bytes.extend(
            code.to_ne_bytes()
                .into_iter()
                .chain([jt, jf])
                .chain(k.to_ne_bytes()),
        );
    }
    Ok(bytes)
}

/// Runs `body`, which must give an answer, if the call has this number.
fn on_call(number: c_long, body: &[sock_filter]) -> Vec<sock_filter> {
    [
        &[jump(libc::BPF_JEQ, number as u32, 0, body.len() as u8)],
        body,
    ]
    .concat()
}

/// Refuses a call whose second argument is over `most`, and allows any other. The argument is read
/// in two halves, of which the lower comes first in memory.
fn limit_size(most: u64) -> [sock_filter; 7] {
    let (upper, lower) = ((most >> 32) as u32, most as u32);
    [
        load(SECOND_ARGUMENT + 4),
        jump(libc::BPF_JGT, upper, 3, 0),
        jump(libc::BPF_JEQ, upper, 0, 3),
        load(SECOND_ARGUMENT),
        jump(libc::BPF_JGT, lower, 0, 1),
        fail(libc::ENOMEM),
        allow(),
    ]
}

fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Compares what was loaded with `value`, and skips so many instructions.
fn jump(comparison: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter {
        jt: if_true,
        jf: if_false,
        ..statement(libc::BPF_JMP | comparison, value)
    }
}

fn allow() -> sock_filter {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn fail(error: i32) -> sock_filter {
    statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}
