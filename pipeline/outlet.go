package pipeline

// adoptInputs takes in the inputs that the stage has found to be replaced by an output topic.
func (s *shape) adoptInputs() {
	for i, in := range s.inputs {
		found := s.layout.Inputs[i].Topic
		if found == in.Topic {
			continue
		}
		if s.replaced == nil {
			s.replaced = map[string]string{}
		}
		s.replaced[found], in.Topic = in.Topic, found
	}
}

// declared returns the name that the graph has for an input.
func (s *shape) declared(topic string) string {
	if stream, ok := s.replaced[topic]; ok {
		return stream
	}
	return topic
}
