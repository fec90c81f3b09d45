fn main() -> std::process::ExitCode {
    mcp_weir::cli::main()
}
