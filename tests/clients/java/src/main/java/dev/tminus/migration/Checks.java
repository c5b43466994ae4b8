package dev.tminus.migration;

import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

final class Checks {
    static final int PATIENCE_MS = 90_000;

    private Checks() {}

    static void check(boolean holds, String expected) {
        if (!holds) {
            throw new AssertionError("expected " + expected);
        }
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            check(TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start) < PATIENCE_MS, what);
            Thread.sleep(100);
        }
    }
}
