fn main() -> std::process::ExitCode {
    edgecep::cli::main()
}
