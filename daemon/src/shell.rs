//! Words for commands that the user pastes into a shell. Some of them are names that a server chose.

/// `word` as one argument for sh, or on Windows for PowerShell.
pub fn quoted(word: &str) -> String {
    if word.chars().all(|letter| letter.is_alphanumeric() || "-_./:@".contains(letter)) {
        return word.to_owned();
    }
    let escaped = if cfg!(windows) {
        // PowerShell takes curly quotes for straight ones.
        "'‘’‚‛".chars().fold(word.to_owned(), |word, quote| word.replace(quote, &format!("{quote}{quote}")))
    } else {
        word.replace('\'', r"'\''")
    };
    format!("'{escaped}'")
}
