//! The Java virtual machine. Its own perf map names a method as `int app.Main.sum(int[])`, perf's JVMTI agent as
//! `Lapp/Main;sum([I)I`, and perf-map-agent as `Lapp/Main;::sum`.

use crate::{JitFunction, Runtime};

const STANDARD_PACKAGES: [&str; 7] = ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> &'static str {
        "Java"
    }

    fn binaries(&self) -> &'static [&'static str] {
        &["jvm"]
    }

    fn jit_function(&self, whole: &str) -> Option<JitFunction> {
        let (head, signature) = whole.split_at(whole.find('(').unwrap_or(whole.len()));
        let name = match head.strip_prefix('L').and_then(|rest| rest.split_once(';')) {
            Some((class, method)) => {
                format!("{}.{}", class.replace('/', "."), method.trim_start_matches("::"))
            }
            None => {
                let (_return_type, name) = head.split_once(' ').filter(|_| signature.ends_with(')'))?;
                (name.contains('.') && !name.contains([' ', ':'])).then(|| name.to_owned())?
            }
        };
        let is_runtime = STANDARD_PACKAGES.iter().any(|package| name.starts_with(package));
        Some(JitFunction { name, signature: signature.to_owned(), is_runtime, ..JitFunction::default() })
    }

    fn are_other_names_stubs(&self) -> bool {
        true
    }

    fn naming_advice(&self) -> Option<&'static str> {
        Some(
            "Run java with `-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer`. If the \
             recording ends before java does, run `jcmd PID Compiler.perfmap` during it.",
        )
    }
}

#[test]
fn each_spelling_of_a_method_gives_the_same_name() {
    for name in ["int app.Main.sum(int[], long)", "Lapp/Main;sum([IJ)I", "Lapp/Main;::sum"] {
        let function = Jvm.jit_function(name).unwrap();
        assert_eq!((function.name.as_str(), function.is_runtime), ("app.Main.sum", false));
    }
    assert!(Jvm.jit_function("int java.lang.String.hashCode()").unwrap().is_runtime);
    assert_eq!(
        ["StubRoutines (1)", "I2C/C2I adapters(0xb)"].map(|stub| Jvm.jit_function(stub)),
        [None, None]
    );
}
