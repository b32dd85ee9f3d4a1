//! The `#[test]` attribute of efa-harness.

use proc_macro::TokenStream;

/// Registers a function with `efa_harness::main`.
#[proc_macro_attribute]
pub fn test(_: TokenStream, mut function: TokenStream) -> TokenStream {
    let mut tokens = function.clone().into_iter().map(|token| token.to_string());
    let name = tokens.find(|token| token == "fn").and_then(|_| tokens.next());
    let name = name.expect("#[test] belongs on a function");
    let test = format!("::efa_harness::Test(module_path!(), {name:?}, {name})");
    function.extend(format!("::efa_harness::submit! {{ {test} }}").parse::<TokenStream>());
    function
}
