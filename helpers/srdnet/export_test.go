package srdnet

import "github.com/efa-go/verbs/efa"

// BreakQP moves the Endpoint's QP to the error state.
func BreakQP(ep *Endpoint) error {
	return ep.state.dev.QP.Modify(efa.QPAttr{State: efa.QPStateErr}, efa.QPAttrState)
}

// Freeze keeps the Endpoint from handling what its card receives, until resume.
func Freeze(ep *Endpoint) (resume func()) {
	ep.state.mu.Lock()
	return ep.state.unlock
}

// QueueConns makes n connections to address that wait to send their open, in a paused fabric.
func QueueConns(ep *Endpoint, address string, n int) error {
	to, err := parseAddress(address)
	e := ep.state
	e.mu.Lock()
	defer e.unlock()
	for ; err == nil && n > 0; n-- {
		var c *conn
		if c, err = e.newConn(addr{to, listenerURLPort}); err == nil {
			c.local.urlPort = e.takeURLPort()
			c.update()
		}
	}
	return err
}

// FailConns ends every connection, as a time-out does.
func FailConns(ep *Endpoint) {
	e := ep.state
	e.mu.Lock()
	defer e.unlock()
	for _, c := range e.conns {
		c.fail(errReset)
	}
}
