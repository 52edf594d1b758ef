package formats

// FeedKey is the table key of the row that says how far a partition's feed has got.
const FeedKey = RuntimePrefix + "F"
