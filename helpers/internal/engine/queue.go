package engine

// queue is a list of transfers that wait for room. A transfer is in one at most.
type queue struct {
	first, last *Transfer
	len         int
}

func (q *queue) push(t *Transfer) {
	t.queue = q
	t.prev = q.last
	if q.last == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
	q.len++
}

// remove does nothing if q is nil.
func (q *queue) remove(t *Transfer) {
	if q == nil {
		return
	}
	if t.prev == nil {
		q.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		q.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.queue = nil
	t.prev = nil
	t.next = nil
	q.len--
}
