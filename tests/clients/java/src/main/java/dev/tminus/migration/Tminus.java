package dev.tminus.migration;

import static dev.tminus.migration.Checks.check;
import static dev.tminus.migration.Shop.TOPIC;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The `tminus pending` commands that carry waiting messages over. */
final class Tminus {
    private static final Path SCRATCH = Path.of(System.getProperty("scratch"));

    record Result(boolean succeeded, String output, String errors) {}

    private Tminus() {}

    static Result export(String nameServer, String broker, boolean isSigned) throws Exception {
        return run(nameServer, "export " + TOPIC + " --apache " + broker + (isSigned ? " --access-key mover" : ""), "");
    }

    /** Imports some lines, and returns what the command printed. */
    static String load(String nameServer, String lines) throws Exception {
        return succeed(nameServer, "import " + TOPIC + " -", lines);
    }

    static void fire(String nameServer, String key) throws Exception {
        succeed(nameServer, "fire " + TOPIC + " --key " + key, "");
    }

    private static String succeed(String nameServer, String arguments, String input) throws Exception {
        Result result = run(nameServer, arguments, input);
        check(result.succeeded(), "success of " + arguments + ", not " + result.errors());
        return result.output().trim();
    }

    private static Result run(String nameServer, String arguments, String input) throws Exception {
        var command = new ArrayList<>(List.of(System.getProperty("tminus"), "pending", "-n", nameServer));
        command.addAll(List.of(arguments.split(" ")));
        Path output = SCRATCH.resolve("output");
        Path errors = SCRATCH.resolve("errors");
        var builder = new ProcessBuilder(command)
            .redirectInput(Files.writeString(SCRATCH.resolve("input"), input).toFile())
            .redirectOutput(output.toFile())
            .redirectError(errors.toFile());
        builder.environment().put("TMINUS_SECRET_KEY", "only for this test");
        var result = new Result(builder.start().waitFor() == 0, Files.readString(output), Files.readString(errors));
        System.err.println("$ tminus pending " + arguments + "\n" + result.output() + result.errors());
        return result;
    }
}
