fn cpu_milliseconds() -> f64 {
    unsafe extern "C" {
        fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
    }
    const THREAD_CPU_TIME: i32 = 3;
    let mut time = [0; 2];
    unsafe { clock_gettime(THREAD_CPU_TIME, &mut time) };
    time[0] as f64 * 1e3 + time[1] as f64 / 1e6
}

/// Uses that much of the thread's CPU time, all on the line that names the macro.
#[collapse_debuginfo(yes)]
macro_rules! spin {
    ($milliseconds:expr) => {{
        let end = cpu_milliseconds() + $milliseconds as f64;
        while cpu_milliseconds() < end {
            for step in 0..300_000_u32 {
                std::hint::black_box(step);
            }
        }
    }};
}
