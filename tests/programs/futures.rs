//! Async functions, a method as the async-trait crate expands it, and closures inside them.

include!("spin.rs");

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

type Boxed<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

trait Store {
    fn store(&self) -> Boxed<'_>;
}

struct Disk;

impl Store for Disk {
    fn store(&self) -> Boxed<'_> {
        spin!(50); // @line:wrapper
        Box::pin(async move {
            spin!(250); // @line:boxed
        })
    }
}

fn walk() -> Boxed<'static> {
    Box::pin(async {
        spin!(100); // @line:walk
    })
}

async fn parse() {
    spin!(400); // @line:parse
}

async fn handle(to: Box<dyn Store>) {
    parse().await;
    to.store().await;
    black_box(walk()).await;
    [1].iter().for_each(|_| {
        spin!(200); // @line:nested
    });
}

fn main() {
    let future = pin!(handle(black_box(Box::new(Disk))));
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
}
