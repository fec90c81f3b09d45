//! Windows: a named pipe, and a daemon outside the client's job and console.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdout, Command};
use std::ptr::null_mut;

use interprocess::local_socket::traits::{Stream as _, StreamCommon};
use interprocess::local_socket::{GenericFilePath, Stream, ToFsName};
use weir_proto::Home;
use weir_proto::frame::{Exit, Inherited};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, LocalFree, SetHandleInformation};
use windows_sys::Win32::Security::Authorization::ConvertSidToStringSidA;
use windows_sys::Win32::Security::{GetTokenInformation, TOKEN_QUERY, TOKEN_USER, TokenUser};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, OpenProcess, OpenProcessToken,
    PROCESS_QUERY_LIMITED_INFORMATION,
};

/// The security identifier of the user who runs a process, as text.
pub fn user_of(pid: u32) -> io::Result<String> {
    let check = |succeeded: bool| if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: each handle is checked and then owned, the buffer is aligned for `TOKEN_USER` and larger
    // than any, and the text is copied before it is freed.
    unsafe {
        let process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid);
        check(!process.is_null())?;
        let process = OwnedHandle::from_raw_handle(process);
        let mut token = null_mut();
        check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &raw mut token) != 0)?;
        let token = OwnedHandle::from_raw_handle(token);
        let (mut buffer, mut length, mut text) = ([0u64; 32], 0, null_mut());
        let (start, size) = (buffer.as_mut_ptr().cast(), size_of_val(&buffer) as u32);
        check(GetTokenInformation(token.as_raw_handle(), TokenUser, start, size, &raw mut length) != 0)?;
        check(ConvertSidToStringSidA((*start.cast::<TOKEN_USER>()).User.Sid, &raw mut text) != 0)?;
        let user = std::ffi::CStr::from_ptr(text.cast()).to_string_lossy().into_owned();
        LocalFree(text.cast());
        Ok(user)
    }
}

/// Where the daemon of `home` listens.
pub fn address(home: &Home) -> PathBuf {
    home.pipe()
}

/// Connects to a running daemon, which must be this user's: it is about to be sent the environment.
pub fn connect(home: &Home) -> io::Result<Stream> {
    let path = address(home);
    let stream = Stream::connect(path.as_path().to_fs_name::<GenericFilePath>()?)?;
    let daemon = stream.peer_creds()?.pid().map(user_of).transpose()?;
    if daemon != Some(user_of(std::process::id())?) {
        return Err(io::Error::other(format!("{} belongs to another user", path.display())));
    }
    Ok(stream)
}

/// A read from a pipe is woken only by input.
pub(crate) fn await_input(_stream: &Stream) {}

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

/// Starts a process that holds none of the client's pipes and is outside its job. Where the job forbids
/// leaving it this fails, and the shim runs standalone.
pub(crate) fn spawn_detached(command: &mut Command) -> io::Result<ChildStdout> {
    for handle in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: the handles are this process's own.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP | CREATE_BREAKAWAY_FROM_JOB);
    Ok(command.spawn()?.stdout.take().expect("stdout is piped"))
}

/// Keeps console events from a child, and gives it no window.
pub fn shield(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
}

/// Windows clients end a server by closing its stdin or terminating it, and the daemon sees both.
pub(crate) fn watch_client(_went: impl FnOnce(Option<i32>) + Send + 'static) {}

/// Ends this process the way the server ended.
pub(crate) fn exit(exit: Exit) -> ! {
    std::process::exit(match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => 128 + signal,
    })
}
