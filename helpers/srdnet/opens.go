package srdnet

// openLog remembers what became of each open, by the dialer's id, so that a repeat of it makes no
// second connection. A repeat can come late, so an open that was refused, or whose connection has
// ended, is kept for a further Config.Timeout, or until maxConns later ones have ended.
type openLog struct {
	connected     map[connID]bool
	recent, older map[connID]reason // the reset that a repeat gets
}

func newOpenLog() openLog {
	return openLog{connected: map[connID]bool{}, recent: map[connID]reason{}}
}

func (l *openLog) end(id connID, why reason) {
	delete(l.connected, id)
	if len(l.recent) == maxConns {
		l.age()
	}
	l.recent[id] = why
}

func (l *openLog) ended(id connID) (reason, bool) {
	if why, ok := l.recent[id]; ok {
		return why, true
	}
	why, ok := l.older[id]
	return why, ok
}

func (l *openLog) age() {
	l.older = l.recent
	l.recent = map[connID]reason{}
}
