import java.lang.management.ManagementFactory;

public class Sums {
    static long inner(int count) {
        long sum = 1;
        for (int step = 0; step < count; step++) sum = sum % 1000003 * 31 + step;
        return sum;
    }

    static long outer() {
        long sum = 0;
        for (int round = 0; round < 20; round++) sum ^= inner(10000);
        return sum;
    }

    public static void main(String[] arguments) {
        long sum = 0;
        while (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < 1_500_000_000) sum += outer();
        System.out.println(sum != 0);
    }
}
