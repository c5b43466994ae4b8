package dev.tminus.admin;

import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;

/**
 * Runs the stock mqadmin against whichever broker the name server in the first argument knows, and
 * prints a transcript. It judges nothing, so two brokers' transcripts can be compared.
 */
public final class AdminScenarios {
    private interface Scenario {
        void play(Stage stage) throws Exception;
    }

    private static final Map<String, Scenario> SCENARIOS = new TreeMap<>(Map.ofEntries(
        Map.entry("broker", BrokerCommands::status),
        Map.entry("config", BrokerCommands::config),
        Map.entry("connections", ConsumerCommands::connections),
        Map.entry("dashboard", DashboardPages::visit),
        Map.entry("delays", MessageCommands::delays),
        Map.entry("exporter", ExporterFigures::collect),
        Map.entry("group-settings", SettingCommands::group),
        Map.entry("groups", ConsumerCommands::groups),
        Map.entry("lists", SettingCommands::lists),
        Map.entry("messages", MessageCommands::queries),
        Map.entry("perms", TopicCommands::permissions),
        Map.entry("progress", OffsetCommands::progress),
        Map.entry("reset-live", OffsetCommands::resetLive),
        Map.entry("reset-offline", OffsetCommands::resetOffline),
        Map.entry("sending", MessageCommands::sending),
        Map.entry("topics", TopicCommands::lifeCycle)));

    private AdminScenarios() {}

    public static void main(String[] args) {
        // Mqadmin takes over the standard streams.
        PrintStream out = System.out;
        PrintStream log = System.err;
        try {
            playAll(new Clients(args[0]), log).forEach(out::println);
        } catch (Exception e) {
            e.printStackTrace(log);
        }
        // The clients' threads would keep the process alive.
        Runtime.getRuntime().halt(0);
    }

    private static List<String> playAll(Clients clients, PrintStream log) {
        var threads = Executors.newCachedThreadPool();
        var runs = new ArrayList<CompletableFuture<List<String>>>();
        SCENARIOS.forEach((name, scenario) -> runs.add(CompletableFuture.supplyAsync(() -> {
            var stage = new Stage(clients, "admin-" + name);
            stage.note("== " + name);
            try {
                scenario.play(stage);
            } catch (Exception e) {
                e.printStackTrace(log);
                stage.note("failed with " + e);
            }
            return stage.transcript;
        }, threads)));
        return runs.stream().flatMap(run -> run.join().stream()).toList();
    }
}
