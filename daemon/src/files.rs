//! Creating files and folders that only their owner can read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Creates a folder and its parents, mode 0700.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Options that create a file with mode 0600.
pub fn private_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true);
    options
}

/// Opens a file for appending, and creates it and its folder if need be.
pub fn append_private(path: &Path) -> io::Result<File> {
    create_private_dir(parent(path))?;
    private_options().append(true).open(path)
}

/// Replaces a file so that a reader sees the old bytes or the new ones, never a part.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    #[cfg(not(windows))]
    written_aside(path, bytes)?.persist(path)?;
    #[cfg(windows)]
    persist_patiently(written_aside(path, bytes)?, path)?;
    Ok(())
}

/// As [`write_private`], for what must survive a power cut. It waits for the disk.
pub fn write_private_durable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Room::take(path, 0)?.fill(bytes)
}

/// Room on the disk for a file's next content, taken before a step that cannot be repeated.
pub struct Room {
    aside: NamedTempFile,
    path: PathBuf,
}

impl Room {
    pub fn take(path: &Path, bytes: usize) -> io::Result<Self> {
        Ok(Self { aside: written_aside(path, &vec![b' '; bytes])?, path: path.to_owned() })
    }

    /// Does what [`write_private_durable`] does.
    pub fn fill(mut self, bytes: &[u8]) -> io::Result<()> {
        let file = self.aside.as_file_mut();
        file.rewind()?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()?;
        #[cfg(not(windows))]
        self.aside.persist(&self.path)?;
        #[cfg(windows)]
        persist_patiently(self.aside, &self.path)?;
        Ok(())
    }
}

/// Makes a write past the limit on a file's size (`ulimit -f`) fail, as on a full disk, and not end the
/// process. Unlike ignoring the signal, a handler is not passed on to servers.
pub fn survive_size_limit() {
    #[cfg(unix)]
    {
        extern "C" fn carry_on(_: libc::c_int) {}
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGXFSZ, carry_on as *const () as libc::sighandler_t) };
    }
}

/// Windows refuses to replace a file while anyone has it open, be it another Weir or a virus scanner.
#[cfg(windows)]
fn persist_patiently(mut aside: NamedTempFile, path: &Path) -> io::Result<()> {
    for pause in (0..10).map(|attempt| std::time::Duration::from_millis(1 << attempt)) {
        match aside.persist(path) {
            Ok(_) => return Ok(()),
            Err(refused) => aside = refused.file,
        }
        std::thread::sleep(pause);
    }
    aside.persist(path)?;
    Ok(())
}

fn written_aside(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    create_private_dir(parent(path))?;
    let mut aside = NamedTempFile::new_in(parent(path))?;
    aside.write_all(bytes)?;
    Ok(aside)
}

/// Reads a file that a user wrote, without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// The number of the line that holds a byte, for an error message.
pub fn line_at(text: &str, offset: usize) -> usize {
    text[..text.floor_char_boundary(offset)].matches('\n').count() + 1
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}
