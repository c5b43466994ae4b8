package dev.tminus.scenarios;

import java.util.ArrayList;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;

/** Plays scenarios side by side and prints what they observe. It judges nothing, so two brokers can be compared. */
public final class Program {
    public interface Scenario {
        void play(Stage stage) throws Exception;
    }

    /** More would start so many threads together that the clients' fixed timeouts could pass on two cores. */
    private static final int AT_ONCE = 6;

    private Program() {}

    /** Topics and groups begin with the program's name, since several programs share a broker. */
    public static void play(String program, String nameServer, Map<String, Scenario> scenarios) {
        var threads = Executors.newFixedThreadPool(AT_ONCE);
        var reports = new ArrayList<CompletableFuture<String>>();
        new TreeMap<>(scenarios).forEach((name, scenario) -> reports.add(CompletableFuture.supplyAsync(
            () -> report(name, scenario, new Stage(nameServer, program + "-" + name)), threads)));
        reports.forEach(report -> System.out.print(report.join()));
        System.out.flush();
        // The clients' threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private static String report(String name, Scenario scenario, Stage stage) {
        long start = System.currentTimeMillis();
        try {
            scenario.play(stage);
        } catch (Exception | LinkageError e) {
            stage.note("failed with %s", e);
            e.printStackTrace();
        }
        stage.stopProducers();
        System.err.println(name + " took " + (System.currentTimeMillis() - start) + " ms");
        var report = new StringBuilder();
        stage.notes.forEach(note -> report.append(name).append(": ").append(note).append('\n'));
        return report.toString();
    }
}
