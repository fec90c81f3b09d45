//! Windows: a named pipe, and a daemon outside the client's job and console.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdout, Command};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use interprocess::ConnectWaitMode;
use interprocess::local_socket::Stream;
use interprocess::os::windows::named_pipe::{DuplexPipeStream, pipe_mode};
use weir_proto::Home;
use weir_proto::frame::{Exit, Inherited};
use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{FILETIME, HANDLE_FLAG_INHERIT, LocalFree, SetHandleInformation};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidA, GetSecurityInfo, SE_KERNEL_OBJECT,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, SID_AND_ATTRIBUTES, TOKEN_INFORMATION_CLASS,
    TOKEN_QUERY, TokenIntegrityLevel, TokenUser,
};
use windows_sys::Win32::System::IO::CancelIoEx;
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, DETACHED_PROCESS, GetProcessTimes,
    INFINITE, OpenProcess, OpenProcessToken, PROCESS_BASIC_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE, WaitForSingleObject,
};

/// A pipe lives on, busy, through the connections of a daemon that no longer listens.
const BUSY_PATIENCE: Duration = Duration::from_secs(1);
/// Handles are multiples of four, handed out from the bottom. No documented call lists them.
const HANDLE_LIMIT: usize = 1 << 15;

fn check(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn open_process(pid: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the handle is checked, and nothing else owns it.
    unsafe {
        let process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE, 0, pid);
        check(!process.is_null()).map(|()| OwnedHandle::from_raw_handle(process))
    }
}

/// # Safety
/// `sid` must point to a security identifier.
unsafe fn sid_text(sid: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the text is copied before it is freed.
    unsafe {
        check(ConvertSidToStringSidA(sid, &raw mut text) != 0)?;
        let copy = std::ffi::CStr::from_ptr(text.cast()).to_string_lossy().into_owned();
        LocalFree(text.cast());
        Ok(copy)
    }
}

fn token_sid(pid: u32, class: TOKEN_INFORMATION_CLASS) -> io::Result<String> {
    let (process, mut token, mut buffer, mut length) = (open_process(pid)?, null_mut(), [0u64; 32], 0);
    let (start, size) = (buffer.as_mut_ptr().cast(), size_of_val(&buffer) as u32);
    // SAFETY: the token is checked and then owned. Both classes that are asked for answer with a
    // `SID_AND_ATTRIBUTES`, for which the buffer is aligned.
    unsafe {
        check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &raw mut token) != 0)?;
        let token = OwnedHandle::from_raw_handle(token);
        check(GetTokenInformation(token.as_raw_handle(), class, start, size, &raw mut length) != 0)?;
        sid_text((*start.cast::<SID_AND_ATTRIBUTES>()).Sid)
    }
}

/// The security identifier of this process's user.
pub fn user() -> io::Result<String> {
    token_sid(std::process::id(), TokenUser)
}

/// The security identifier that tells whether a process is sandboxed, ordinary or elevated.
pub fn integrity_level(pid: u32) -> io::Result<String> {
    token_sid(pid, TokenIntegrityLevel)
}

/// Pipe names are common to all users, and whoever makes a pipe first decides who may use it.
pub fn ensure_own(pipe: BorrowedHandle) -> io::Result<()> {
    let (mut owner, mut descriptor) = (null_mut(), null_mut());
    // SAFETY: the owner points into the descriptor, and is copied before that is freed.
    let owner = unsafe {
        let code = GetSecurityInfo(
            pipe.as_raw_handle(),
            SE_KERNEL_OBJECT,
            OWNER_SECURITY_INFORMATION,
            &raw mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &raw mut descriptor,
        );
        if code != 0 {
            return Err(io::Error::from_raw_os_error(code.cast_signed()));
        }
        let owner = sid_text(owner);
        LocalFree(descriptor);
        owner?
    };
    if owner == user()? { Ok(()) } else { Err(io::Error::other("the daemon's pipe belongs to another user")) }
}

/// Where the daemon of `home` listens.
pub fn address(home: &Home) -> PathBuf {
    home.pipe()
}

/// Connects to a running daemon, which must be this user's: it is about to be sent the environment. The
/// pipe is opened for overlapped use, so a thread that reads does not hold up one that writes.
pub fn connect(home: &Home) -> io::Result<Stream> {
    let (path, wait) = (address(home), ConnectWaitMode::Timeout(BUSY_PATIENCE));
    match DuplexPipeStream::<pipe_mode::Bytes>::connect_by_path_with_wait_mode(path.as_path(), wait) {
        Ok(pipe) => ensure_own(pipe.as_handle()).map(|()| Stream::NamedPipe(pipe.into())),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(ErrorKind::ConnectionRefused.into()),
        Err(error) => Err(error),
    }
}

/// Pipes have no time-outs. After `limit`, reads and writes fail as timed out until the result is dropped.
pub fn deadline(stream: Arc<Stream>, limit: Duration) -> mpsc::Sender<()> {
    const AGAIN: Duration = Duration::from_millis(100);
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        let (Stream::NamedPipe(pipe), mut wait) = (&*stream, limit);
        while dropped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            // SAFETY: the handle is open for as long as `stream` is held.
            unsafe { CancelIoEx(pipe.as_handle().as_raw_handle(), null()) };
            wait = AGAIN;
        }
    });
    guard
}

pub(crate) fn stdin() -> File {
    // SAFETY: the handle lives as long as the process, and nothing else reads it.
    unsafe { File::from_raw_handle(io::stdin().as_raw_handle()) }
}

pub(crate) fn stdout() -> File {
    // SAFETY: the handle lives as long as the process, and nothing else writes it.
    unsafe { File::from_raw_handle(io::stdout().as_raw_handle()) }
}

pub(crate) fn inherited() -> Inherited {
    Inherited::default()
}

/// Starts a process that has no console, holds none of the client's pipes and is outside its job. Where
/// the job forbids leaving it this fails, and the shim runs standalone.
pub(crate) fn spawn_detached(command: &mut Command) -> io::Result<ChildStdout> {
    // A child gets every inheritable handle, and the client may have passed on more than the standard three.
    for handle in (4..HANDLE_LIMIT).step_by(4) {
        // SAFETY: the call only clears a flag, and fails for a number that is no handle.
        unsafe { SetHandleInformation(std::ptr::without_provenance_mut(handle), HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP | CREATE_BREAKAWAY_FROM_JOB);
    Ok(command.spawn()?.stdout.take().expect("stdout is piped"))
}

/// Keeps console events from a child, and gives it no window.
pub fn shield(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
}

/// Calls `went` when the client dies. If it terminates the shim instead, the daemon sees the pipe close.
pub(crate) fn watch_client(went: impl FnOnce(Option<i32>) + Send + 'static) {
    let Some(parent) = parent() else { return };
    std::thread::spawn(move || {
        // SAFETY: the handle is owned by this thread.
        unsafe { WaitForSingleObject(parent.as_raw_handle(), INFINITE) };
        went(None);
    });
}

fn parent() -> Option<OwnedHandle> {
    let (own, mut facts) = (open_process(std::process::id()).ok()?, PROCESS_BASIC_INFORMATION::default());
    let (start, size) = ((&raw mut facts).cast(), size_of_val(&facts) as u32);
    // SAFETY: the pointer and the size are those of the structure that this class fills.
    unsafe {
        NtQueryInformationProcess(own.as_raw_handle(), ProcessBasicInformation, start, size, null_mut())
    };
    let parent = open_process(facts.InheritedFromUniqueProcessId as u32).ok()?;
    // The id of a parent that has ended may have gone to a younger process.
    (started(&parent)? <= started(&own)?).then_some(parent)
}

fn started(process: &OwnedHandle) -> Option<(u32, u32)> {
    let [start, end, kernel, user] = &mut [FILETIME::default(); 4];
    // SAFETY: the handle is open, and each pointer is to a live value.
    let known = unsafe { GetProcessTimes(process.as_raw_handle(), start, end, kernel, user) } != 0;
    known.then_some((start.dwHighDateTime, start.dwLowDateTime))
}

/// Ends this process the way the server ended.
pub(crate) fn exit(exit: Exit) -> ! {
    std::process::exit(match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => 128 + signal,
    })
}
