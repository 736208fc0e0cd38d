//! Tests through the crate's public interface. They are one program, so that they link once.

mod check;
mod compress;
mod errors;
mod products;
mod support;
mod symmetric;
mod tall;
mod transpose;
mod workers;
