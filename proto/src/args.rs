//! The little that the shim must know of its command line. The daemon parses the rest.

use std::ffi::OsString;

/// The options that take no separate value. Every other option takes one.
pub const SWITCHES: [&str; 13] = [
    "--compress",
    "--no-compress",
    "--on-demand",
    "--no-on-demand",
    "--share",
    "--sse",
    "--standalone",
    "--report",
    "--help",
    "-h",
    "--version",
    "-v",
    "-V",
];

/// The switches among Weir's own options, which end at `--` or the first word that is not one.
pub fn own_switches(args: &[OsString]) -> Vec<&str> {
    let mut switches = Vec::new();
    let mut words = args.iter().map(|word| word.to_str().unwrap_or_default());
    while let Some(option) = words.next().filter(|word| word.starts_with('-') && *word != "--") {
        if SWITCHES.contains(&option) {
            switches.push(option);
        } else if !option.contains('=') {
            words.next();
        }
    }
    switches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_flags_are_not_ours() {
        let words = "--name -h --mode=lazy --share docker run -v a:b --standalone -h";
        let args: Vec<OsString> = words.split(' ').map(OsString::from).collect();
        assert_eq!(own_switches(&args), ["--share"]);
    }
}
