fn main() {
    weir_shim::run(std::env::args_os().skip(1).collect())
}
