package dev.tminus.admin;

import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The lines that one command printed, on their way into the transcript. */
record Output(Stage stage, String command, List<String> lines) {
    static final String FAILS = "fails";

    /** Only the lines in which the pattern is found. A failure is never filtered out. */
    Output keep(String pattern) {
        var wanted = Pattern.compile("^" + FAILS + "|" + pattern).asPredicate();
        return with(lines.stream().filter(wanted));
    }

    Output replace(String pattern, String replacement) {
        return with(lines.stream().map(line -> line.replaceAll(pattern, replacement)));
    }

    /** For rows that come in the order of a hash table. Headings begin with # and so stay on top. */
    Output sorted() {
        return with(lines.stream().sorted());
    }

    /** What follows the label on the line that begins with it. */
    String after(String label) {
        return lines.stream().filter(line -> line.startsWith(label)).findFirst()
            .orElseThrow(() -> new IllegalStateException(command + " printed no " + label + " in " + lines))
            .substring(label.length()).strip();
    }

    /** Leaves out the wording of a refusal, which is each broker's own. */
    void show() {
        stage.note("$ " + command);
        lines.forEach(line -> stage.note("  " + line.replaceFirst("^(" + FAILS + " with code -?\\d+):.*", "$1")));
    }

    private Output with(Stream<String> changed) {
        return new Output(stage, command, changed.toList());
    }
}
