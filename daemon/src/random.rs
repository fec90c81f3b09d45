//! Names that cannot be guessed.

/// `bytes` random bytes from the operating system, as hexadecimal text.
pub fn hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the operating system has randomness");
    random.iter().map(|byte| format!("{byte:02x}")).collect()
}
