fn main() {
    #[cfg(feature = "c-peers")]
    {
        println!("cargo::rerun-if-changed=src/peers");
        cc::Build::new().files(["src/peers/native.c", "src/peers/libuv_echo.c"]).compile("native");
        println!("cargo::rustc-link-lib=uv");
        println!("cargo::rustc-link-lib=event_core");
    }
}
