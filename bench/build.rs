fn main() {
    #[cfg(feature = "c-peers")]
    {
        println!("cargo::rerun-if-changed=src/peers/native.c");
        cc::Build::new().file("src/peers/native.c").compile("native");
        println!("cargo::rustc-link-lib=uv");
        println!("cargo::rustc-link-lib=event_core");
    }
}
