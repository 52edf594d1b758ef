package repair

import "slices"

// remedies follows the table of reason codes in docs/repair.md.
var remedies = []struct {
	reasons []string
	advice  string
}{
	{[]string{"invalid_json", "empty_value"}, "The value is not JSON. Replay it with a corrected payload, or discard it."},
	{[]string{"tombstone"}, "The value is null. Discard it. With --tombstones skip, the stage passes over such records."},
	{
		[]string{"order_id_missing", "tenant_missing", "version_missing"},
		"No selector found the field. Append its place to the selector, restart the stage and replay; or replay with a corrected payload.",
	},
	{
		[]string{"order_id_invalid", "tenant_invalid", "version_invalid", "event_id_invalid", "type_invalid"},
		"The field cannot be used as it is. Replay with a corrected payload.",
	},
	{
		[]string{"order_id_too_long", "tenant_too_long", "version_too_long", "event_id_too_long", "type_too_long"},
		"The field has over 1,024 bytes. Replay with a corrected payload.",
	},
	{[]string{"version_conflict"}, "This version came before with other content. Discard it, or replay it with a free version."},
	{[]string{"event_id_conflict"}, "This event id came before with other bytes. Discard it, or replay it with an id of its own and, if versions are dense, a free version."},
	{[]string{"duplicate_unproven"}, "It may be a retry. If so, discard it. If it is a real change, replay it with an event id in its payload."},
	{[]string{"event_overtaken", "partition_changed"}, "It could overwrite a newer event of its order. Discard it, and produce it anew if it is wanted."},
	{[]string{"version_below_first"}, "The version is below --first-version. Discard it, or start the pipeline over with a lower --first-version."},
	{[]string{"version_too_old"}, "It is too old to be verified as a duplicate. Compare it with the output, and discard it."},
	{[]string{"version_skipped"}, "It came after its gap was skipped. Discard it, or replay it with a free version."},
	{[]string{"version_stale"}, "A newer version has been released. Discard it, or replay it with a newer version. If the released one is wrong, use `orderly lower`."},
	{[]string{"version_kind_changed"}, "The order has both numbers and times as versions. Check --version-field. Then correct the payload, or use `orderly lower`."},
	{[]string{"held_limit"}, "The order holds too many events. Fill or skip its gap, and then replay."},
	{[]string{"route_conflict"}, "The order came on both routes with no handover. Make the producer follow the routing table, and then resume the order."},
	{[]string{"old_key_missing", "route_request_invalid"}, "Fix the producer, discard the entry, and produce the record anew."},
	{[]string{"too_large"}, "It does not fit an output topic. Raise max.message.bytes, restart the stage and replay; or replay with a shorter payload."},
	{[]string{"foreign_record"}, "Something else wrote to one of Orderly's topics. Discard it, and produce it to the source."},
	{[]string{"sink_rejected"}, "The sink refused this event while it took others. Fix the cause and replay, replay with a corrected payload, or discard it."},
	{[]string{"handler_panic", "worker_crashed"}, "The code crashed on this record. Fix the code, and then replay."},
	{[]string{"undecodable", "unencodable"}, "A codec or a schema failed on this record. Fix that and replay, or replay with a corrected payload."},
	{[]string{"ordering_key_invalid"}, "Its ordering key cannot be used. Discard it, and produce it anew."},
	{[]string{"attempts_exhausted"}, "Every attempt failed. Fix the cause that the message gives and replay, or discard it."},
	{[]string{"unreadable_record"}, "Its content could not be read. Replay it with a payload, or produce the job again and discard the entry."},
	{[]string{"deleted_unfinished"}, "Retention deleted these jobs before they ran. Produce them again, and discard the entry."},
}

// Advice says what to do about an entry with a reason code.
func Advice(reason string) string {
	for _, remedy := range remedies {
		if slices.Contains(remedy.reasons, reason) {
			return remedy.advice
		}
	}
	return "Fix the cause that the message gives and replay, replay with a corrected payload, or discard it."
}
