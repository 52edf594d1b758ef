import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as hosted clusters do. A topic's name chooses the rules. */
public class Providers implements CreateTopicPolicy {
    private static final Set<String> EDITABLE =
        Set.of("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms", "unclean.leader.election.enable",
            "delete.retention.ms");

    @Override
    public void validate(RequestMetadata request) {
        String topic = request.topic();
        request.configs().forEach((key, value) -> {
            boolean capped = key.equals("segment.bytes") && Long.parseLong(value) < 50 << 20
                || key.equals("max.message.bytes") && Long.parseLong(value) > 2 << 20;
            if (topic.startsWith("capped") && capped
                || topic.startsWith("fixed") && (capped || !EDITABLE.contains(key))
                || topic.startsWith("expiring") && key.equals("retention.ms") && value.equals("-1")) {
                throw new PolicyViolationException("not on this plan");
            }
        });
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
