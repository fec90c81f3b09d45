//! Appending whole lines to a file that other processes append to as well.

use std::fs::File;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::files;

/// The file is opened for each batch, so it may be moved or deleted at any time.
pub struct Appender {
    path: PathBuf,
    /// The length that the last append left. Any other length may end in a torn line.
    length: u64,
    /// A pipe is kept open, or its reader would see the end after one batch.
    pipe: Option<File>,
}

/// An append that failed, perhaps after its start had been written.
#[derive(Debug)]
pub struct Shortfall {
    pub written: usize,
    pub cause: io::Error,
}

impl Shortfall {
    /// The same for what followed the first `bytes`.
    #[must_use]
    pub fn after(self, bytes: usize) -> Self {
        Self { written: self.written.saturating_sub(bytes), ..self }
    }

    /// How many of `lines`, with which the append began, are in the file. The next append ends a last
    /// one that lacks only its ending.
    pub fn whole_lines(&self, lines: &[u8]) -> u64 {
        memchr::memchr_iter(b'\n', &lines[..lines.len().min(self.written + 1)]).count() as u64
    }
}

impl From<io::Error> for Shortfall {
    fn from(cause: io::Error) -> Self {
        Self { written: 0, cause }
    }
}

impl Appender {
    pub fn new(path: PathBuf) -> Self {
        Self { path, length: 0, pipe: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends `parts`, which together are whole lines, with nothing of anyone else's between them.
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<(), Shortfall> {
        let mut file = match self.pipe.take() {
            Some(pipe) => pipe,
            None => files::private_options()
                .append(true)
                .open(&self.path)
                .or_else(|_| files::append_private(&self.path))?,
        };
        // On Windows a lock would shut readers out, and one write is enough. Some file systems have no locks.
        let is_locked = cfg!(unix) && file.lock().is_ok();
        let metadata = file.metadata()?;
        let is_torn = metadata.len() != self.length && self.ends_inside_a_line();
        let parts = [&[&b"\n"[..usize::from(is_torn)]], parts].concat();
        let written = write_all(&mut file, &parts);
        // A child that is being forked shares the lock, so closing the file may not release it.
        if is_locked {
            let _ = file.unlock();
        }
        written.map_err(|shortfall| shortfall.after(usize::from(is_torn)))?;
        self.length = metadata.len() + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        self.pipe = (!metadata.is_file()).then_some(file);
        Ok(())
    }

    fn ends_inside_a_line(&self) -> bool {
        let last_byte = || {
            let (mut file, mut last) = (File::open(&self.path)?, [0]);
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last).map(|()| last)
        };
        self.path.is_file() && last_byte().is_ok_and(|last| last != *b"\n")
    }
}

fn write_all(file: &mut File, parts: &[&[u8]]) -> Result<(), Shortfall> {
    // Windows writes only the first of several slices.
    let joined = cfg!(windows).then(|| parts.concat());
    let parts = joined.as_deref().map_or_else(|| parts.to_vec(), |joined| vec![joined]);
    let mut slices: Vec<IoSlice<'_>> = parts.into_iter().map(IoSlice::new).collect();
    let (mut rest, mut written) = (slices.as_mut_slice(), 0);
    IoSlice::advance_slices(&mut rest, 0);
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(Shortfall { written, cause: io::ErrorKind::WriteZero.into() }),
            Ok(count) => {
                written += count;
                IoSlice::advance_slices(&mut rest, count);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(Shortfall { written, cause }),
        }
    }
    Ok(())
}
