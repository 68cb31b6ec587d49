package broadcast

import (
	"math"
	"time"
)

// IO is what a Relay asks of its host. No method may block. The host answers through the
// Relay's method that each comment names, at once or later, and then calls Step.
type IO interface {
	// Attach asks the parent to serve this rank from a piece on. See Attached.
	Attach(parent Edge, from int)
	// Read fetches a piece into its slot, from the parent or the root's source. See ReadEnded.
	Read(piece int)
	// Grant sends the parent the latest credit. See Granted.
	Grant(Credit)
	// Detach cancels the reads, and the rest of the edge to the parent.
	Detach()

	// Serve lends the memory to the child whose offer has come.
	Serve(child Edge)
	// Announce tells the child how many pieces this rank has. See Announced.
	Announce(have int)
	// Release takes the memory back from the child. See Released.
	Release()

	// Drain passes a piece on to its destination, which frees its slot. See Drained.
	Drain(piece int)
	// Commit follows the last Drained. See Committed.
	Commit()
	// Report sends the root the latest status.
	Report(Status)
}

// Relay is one rank's part of the chain.
type Relay struct {
	shape  Shape
	io     IO
	isRoot bool
	now    time.Duration

	// The memory holds the pieces from floor() to got.count. Those up to asked are being read.
	got, drained watermark
	asked        int
	everAsked    int
	firstHeld    int
	reading      int
	// resync means that the reads under way are of a lost parent, and may leave gaps.
	resync     bool
	committing bool

	parent parent
	child  child
	// ceiling is the piece at which reading stops for the child's sake.
	ceiling int
	// offers has the piece from which each would-be child asks to be served.
	offers map[EdgeID]int
	// releasing has the first piece that each former child may still be reading.
	releasing map[EdgeID]int
	// shown is the most pieces to announce.
	shown int

	// worked is the time that it has spent reading or draining.
	worked  time.Duration
	working bool

	status, reported Status
}

// parent is the edge by which pieces come.
type parent struct {
	Edge
	open      bool // from Attach to Detach
	attached  bool
	lead      int
	have      int
	granted   Credit
	grantedAt time.Duration
}

// child is the edge by which pieces go.
type child struct {
	Edge
	served    bool // from Serve to Release
	from      int
	credit    Credit
	announced int
	// warm means that it has got a piece, so its link is set up.
	warm bool
	// debt is the time that the child has lately cost this rank. It grows while blocking.
	debt     time.Duration
	blocking bool
}

// patience is how much time the child may cost, in a broadcast that should take whole.
func (c *child) patience(whole time.Duration) time.Duration {
	if whole == 0 || !c.warm {
		return mostPatience
	}
	return min(max(whole/10, leastPatience), mostPatience)
}

// NewRelay returns a receiver that has no pieces. Its first Step reports to the root.
func NewRelay(shape Shape, io IO) *Relay {
	return &Relay{
		shape:     shape,
		io:        io,
		ceiling:   math.MaxInt,
		shown:     math.MaxInt,
		offers:    map[EdgeID]int{},
		releasing: map[EdgeID]int{},
		reported:  Status{Got: -1},
	}
}

// Got counts the pieces that this rank has had.
func (r *Relay) Got() int { return r.got.count }

// Full reports whether it has had them all.
func (r *Relay) Full() bool { return r.got.count == r.shape.Pieces }

// Status returns what the root has been told, or will be at the next Step.
func (r *Relay) Status() Status { return r.status }

// Ordered moves the rank to its new place.
func (r *Relay) Ordered(o Order) {
	if !r.isRoot && o.Parent != r.parent.Edge {
		r.detach()
		r.parent = parent{Edge: o.Parent}
		if o.Parent.ID == 0 {
			r.status.Got = r.got.count
		} else {
			r.parent.open = true
			r.parent.granted.Got = r.got.count
			r.io.Attach(o.Parent, r.got.count)
		}
	}
	if o.Child == r.child.Edge {
		return
	}
	r.release()
	r.child = child{Edge: o.Child}
	switch {
	case r.isRoot:
	case o.Child.ID == 0:
		r.ceiling = math.MaxInt
	default: // until its offer says what the child needs, keep all that is here
		r.ceiling = r.everAsked
	}
}

func (r *Relay) detach() {
	if r.parent.open {
		r.parent.open = false
		r.parent.attached = false
		r.resync = true
		r.io.Detach()
	}
}

func (r *Relay) release() {
	if r.child.served {
		r.child.served = false
		r.releasing[r.child.ID] = r.child.credit.Got
		r.io.Release()
	}
}

// Attached says that the parent serves the edge, and gives the parent's lead.
func (r *Relay) Attached(id EdgeID, lead int) {
	if id == r.parent.ID && r.parent.open {
		r.parent.attached = true
		r.parent.lead = lead
	}
}

// Announced says how many pieces the parent has.
func (r *Relay) Announced(id EdgeID, have int) {
	if id == r.parent.ID {
		r.parent.have = max(r.parent.have, min(have, r.shape.Pieces))
	}
}

// ReadEnded says that nothing more will land for a Read. If it failed, call Broke too.
func (r *Relay) ReadEnded(piece int, ok bool) {
	r.reading--
	if !ok {
		return
	}
	before := r.got.count
	r.got.add(piece)
	for p := before; p < r.got.count && !r.isRoot; p++ {
		r.io.Drain(p)
	}
}

// Drained frees the slot of a piece.
func (r *Relay) Drained(piece int) { r.drained.add(piece) }

// Committed says that this rank has its copy.
func (r *Relay) Committed() { r.status.Done = true }

// Offered says that a rank has been ordered to attach by an edge. The order may reach it first.
func (r *Relay) Offered(id EdgeID, from int) {
	r.offers[id] = min(max(from, 0), r.shape.Pieces)
}

// Granted takes the child's credit.
func (r *Relay) Granted(id EdgeID, credit Credit) {
	c := &r.child
	if id != c.ID || !c.served || credit.Got < c.credit.Got {
		return
	}
	if !c.warm && credit.Got > c.from {
		c.warm = true
		c.debt = 0
	}
	c.credit = credit
	r.ceiling = credit.Got + r.shape.Lead()
}

// Released says that no read through an edge can succeed any more.
func (r *Relay) Released(id EdgeID) { delete(r.releasing, id) }

// Broke says that an edge has failed.
func (r *Relay) Broke(id EdgeID, cause string) {
	fault := Fault{Edge: id, Kind: Broken, Cause: cause}
	switch {
	case id == r.parent.ID && r.parent.open:
		r.detach()
		if !r.Full() {
			r.status.Up = fault
		}
	case id == r.child.ID && r.child.served:
		r.release()
		r.status.Down = fault
	}
}

// Step does all that has become possible. The time counts from any fixed moment.
func (r *Relay) Step(now time.Duration) {
	r.account(min(now-r.now, longestStep))
	r.now = now
	r.move()
	r.grant()
	if r.drained.count == r.shape.Pieces && !r.committing {
		r.committing = true
		r.io.Commit()
	}
	r.working = r.reading > 0 || r.drained.count < r.got.count
	r.child.blocking = r.child.served && !r.working && (r.held() || r.Full() && r.child.credit.Got < r.shape.Pieces)
	if r.Full() {
		r.status.Got = r.got.count
	}
	if r.status != r.reported {
		r.reported = r.status
		r.io.Report(r.status)
	}
}

// account judges the child by the time since the last Step. Debt grows if this rank idles
// for it over a third of the time, so a child of two thirds the speed or more may stay.
func (r *Relay) account(elapsed time.Duration) {
	if r.working {
		r.worked += elapsed
	}
	c := &r.child
	switch {
	case c.credit.Held:
		c.debt = 0
	case c.blocking:
		c.debt += elapsed
	default:
		c.debt = max(c.debt-elapsed/2, 0)
	}
	if c.served && c.debt > leastPatience && c.debt > c.patience(r.shape.whole(r.worked, r.got.count)) {
		r.status.Down = Fault{Edge: c.ID, Kind: Slow}
	}
}

// move is the part of Step that the root shares.
func (r *Relay) move() {
	if r.resync && r.reading == 0 {
		r.resync = false
		r.asked = r.got.count
		clear(r.got.early)
	}
	if r.serve() {
		r.read()
	}
	have := min(r.got.count, r.shown)
	if r.child.served && have > r.child.announced {
		r.child.announced = have
		r.io.Announce(have)
	}
}

// floor is the first piece that the memory still holds.
func (r *Relay) floor() int { return max(r.firstHeld, r.everAsked-r.shape.Slots) }

// serve takes up the child's offer, if it has come. It returns false while the root waits
// to refill its ring from another piece.
func (r *Relay) serve() bool {
	c := &r.child
	if c.served || c.ID == 0 {
		return true
	}
	from, offered := r.offers[c.ID]
	if !offered {
		return true
	}
	if r.isRoot && r.shape.isRing() && (from < r.floor() || from > r.everAsked) {
		if r.reading > 0 || len(r.releasing) > 0 {
			return false
		}
		r.got = watermark{count: from}
		r.asked = from
		r.everAsked = from
		r.firstHeld = from
	}
	delete(r.offers, c.ID)
	if from < r.floor() {
		r.status.Down = Fault{Edge: c.ID, Kind: Overrun}
		return true
	}
	c.served = true
	c.from = from
	c.announced = from
	r.Granted(c.ID, Credit{Got: from})
	r.io.Serve(c.Edge)
	return true
}

// readersLimit is the piece at which reading stops for the sake of children, past and present.
func (r *Relay) readersLimit() int {
	limit := r.ceiling
	if len(r.releasing) > 0 {
		for _, first := range r.releasing {
			limit = min(limit, first+r.shape.Slots)
		}
	}
	return limit
}

func (r *Relay) held() bool { return r.asked < r.parent.have && r.asked >= r.readersLimit() }

func (r *Relay) read() {
	if !r.parent.attached || r.resync {
		return
	}
	limit := min(r.parent.have, r.readersLimit())
	window := r.shape.Lead()
	if !r.isRoot {
		limit = min(limit, r.drained.count+r.shape.Slots)
		// Notices queue behind reads. With only half of the backlog in flight, the next
		// announcement is here before the reads run out.
		backlog := r.parent.have - r.got.count
		window = max(min(backlog/2, r.parent.lead/4, mostReads), leastReads)
	}
	for r.asked < limit && r.reading < window && !r.resync {
		piece := r.asked
		r.asked++
		r.reading++
		r.everAsked = max(r.everAsked, r.asked)
		r.io.Read(piece)
	}
}

// grant gives credit in quarters of the parent's lead, so that a parent which is faster
// works in bursts, and can tell by its idle time.
func (r *Relay) grant() {
	p := &r.parent
	credit := Credit{Got: r.got.count, Held: r.held() || r.resync}
	if !p.attached || credit == p.granted {
		return
	}
	due := credit.Got-p.granted.Got >= p.lead/4 || r.now-p.grantedAt >= grantInterval
	if due || credit.Held != p.granted.Held || r.Full() {
		p.granted = credit
		p.grantedAt = r.now
		r.io.Grant(credit)
	}
}
