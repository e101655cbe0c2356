//! Methods as the async-trait crate expands them. A macro declares each method on an earlier line than its body, which
//! is an async block.

include!("spin.rs");

use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Waker};

type Boxed<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

macro_rules! boxed_method {
    ($name:ident, $body:expr) => {
        fn $name(&self) -> Boxed<'_> {
            spin!(30);
            Box::pin($body)
        }
    };
}

trait Store {
    fn store(&self) -> Boxed<'_>;

    boxed_method! {
        flush,
        async { // @line:flush
            spin!(100);
            [1].iter().for_each(|_| {
                spin!(50);
            });
        }
    }
}

struct Disk;
struct Memory;

impl Store for Disk {
    boxed_method! {
        store,
        async { // @line:store
            spin!(100);
        }
    }
}

impl Store for Memory {
    fn store(&self) -> Boxed<'_> {
        Box::pin(async {})
    }
}

fn main() {
    let [disk, memory]: [&dyn Store; 2] = black_box([&Disk, &Memory]);
    for mut future in [disk.store(), disk.flush(), memory.flush()] {
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
}
