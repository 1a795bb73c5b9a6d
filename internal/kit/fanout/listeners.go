package fanout

// Listeners has the calls that wait for the next change of some topics. The caller's mutex guards it.
// A call must listen before it reads the state that it waits on, or under the same mutex.
type Listeners[Topic comparable] struct {
	// Deserted, unless it is nil, hears of each topic that has lost its last listener.
	Deserted func(Topic)

	byTopic map[Topic]map[*Listener[Topic]]struct{}
}

// A Listener fires once, at the first change of any of its topics.
type Listener[Topic comparable] struct {
	// Fired is closed when the listener fires.
	Fired chan struct{}
	// Then, unless it is nil, is called after that.
	Then func()

	topics []Topic // nil once it has been removed
}

// Listen adds a listener to one or more topics.
func (ls *Listeners[Topic]) Listen(topics ...Topic) *Listener[Topic] {
	l := &Listener[Topic]{Fired: make(chan struct{}), topics: topics}
	if ls.byTopic == nil {
		ls.byTopic = map[Topic]map[*Listener[Topic]]struct{}{}
	}
	for _, t := range topics {
		if ls.byTopic[t] == nil {
			ls.byTopic[t] = map[*Listener[Topic]]struct{}{}
		}
		ls.byTopic[t][l] = struct{}{}
	}
	return l
}

// Has reports whether a topic has a listener.
func (ls *Listeners[Topic]) Has(t Topic) bool { return ls.byTopic[t] != nil }

// Remove ends a listener without firing it.
func (ls *Listeners[Topic]) Remove(l *Listener[Topic]) {
	for _, t := range l.topics {
		if delete(ls.byTopic[t], l); len(ls.byTopic[t]) == 0 {
			if delete(ls.byTopic, t); ls.Deserted != nil {
				ls.Deserted(t)
			}
		}
	}
	l.topics = nil
}

// Fire fires a listener, unless it has ended.
func (ls *Listeners[Topic]) Fire(l *Listener[Topic]) {
	if l.topics == nil {
		return
	}
	ls.Remove(l)
	if close(l.Fired); l.Then != nil {
		l.Then()
	}
}

// Publish fires the listeners of a topic.
func (ls *Listeners[Topic]) Publish(t Topic) {
	for l := range ls.byTopic[t] {
		ls.Fire(l)
	}
}

// PublishAll fires every listener, as when changes could be missed.
func (ls *Listeners[Topic]) PublishAll() {
	for t := range ls.byTopic {
		ls.Publish(t)
	}
}
