package dev.tminus.spring;

import static java.util.Map.entry;

import dev.tminus.scenarios.Program;
import dev.tminus.scenarios.Program.Scenario;
import dev.tminus.scenarios.Stage;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;

/** The program spring: one application that uses RocketMQTemplate and annotated listeners. */
@SpringBootApplication(proxyBeanMethods = false)
public class SpringScenarios {
    private static final Map<String, Scenario> SCENARIOS = Map.ofEntries(
        entry("broadcast", Consuming::broadcast),
        entry("compression", Sending::compression),
        entry("delays", Sending::delays),
        entry("large", Sending::large),
        entry("lite-pull", Consuming::litePull),
        entry("namespaces", Sending::namespaces),
        entry("orderly", Consuming::orderly),
        entry("rebalance", Consuming::rebalance),
        entry("recall", Sending::recall),
        entry("request-reply", Sending::requestReply),
        entry("retries", Consuming::retries),
        entry("retries-orderly", Consuming::orderlyRetries),
        entry("sends", Sending::kinds),
        entry("sql", Consuming::sql),
        entry("tags", Consuming::tags),
        entry("trace", Sending::trace),
        entry("transactions", Transacting::outcomes),
        entry("transactions-delayed", Transacting::delayed));

    private static ApplicationContext context;

    public static void main(String[] args) throws Exception {
        // A listener that starts before its topic exists looks again only after 30 s.
        var creator = new Stage(args[0], "spring-creator").start(new DefaultMQProducer("spring-creator"));
        for (String name : SCENARIOS.keySet()) {
            Stage.create(creator, "spring-" + name, name.equals("orderly") || name.equals("rebalance") ? 4 : 1);
        }
        Stage.create(creator, "west%spring-namespaces", 1);
        creator.shutdown();

        context = SpringApplication.run(SpringScenarios.class, "--rocketmq.name-server=" + args[0]);
        Program.play("spring", args[0], SCENARIOS);
    }

    static <T> T bean(Class<T> type) {
        return context.getBean(type);
    }

    static RocketMQTemplate template() {
        return context.getBean("rocketMQTemplate", RocketMQTemplate.class);
    }
}
