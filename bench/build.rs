fn main() {
    #[cfg(feature = "c-peers")]
    {
        println!("cargo::rerun-if-changed=src/peers");
        let names = ["native", "libuv_echo", "libuv_read", "punctual_c"];
        let files = names.map(|name| format!("src/peers/{name}.c"));
        cc::Build::new().files(files).include("../punctual-c/include").compile("native");
        let mut asio = cc::Build::new();
        asio.cpp(true).std("c++17").define("NDEBUG", None).warnings_into_errors(true);
        asio.file("src/peers/asio.cpp").compile("asio_peer");
        println!("cargo::rustc-link-lib=uv");
        println!("cargo::rustc-link-lib=event_core");
    }
}
