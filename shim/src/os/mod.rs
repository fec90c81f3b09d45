//! What differs between systems, behind one set of names.

#[cfg(unix)]
pub mod inheritance;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use inheritance::inherited;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;
