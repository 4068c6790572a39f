//! Names the shared library as it is installed.

fn main() {
    // The number changes only if a program that was linked before would break. The Makefile has it too.
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux" | "freebsd") => "-Wl,-soname,libpunctual.so.0",
        Ok("macos") => "-Wl,-install_name,@rpath/libpunctual.0.dylib",
        _ => return,
    };
    println!("cargo::rustc-cdylib-link-arg={argument}");
}
