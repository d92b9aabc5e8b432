//! Runs the test in an example. With `test = true`, Cargo would not build the example itself.

include!("orders.rs");
