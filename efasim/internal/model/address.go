//go:build linux

package model

import (
	"slices"
	"syscall"
)

// users counts the objects that depend on one.
type users int

type pd struct {
	users
	dev   *device
	num   uint16
	paths []*path // by the index of the device that they lead to
}

// AllocPD returns a new PD's number.
func (c *Card) AllocPD() (num uint16, err error) {
	p := &pd{dev: c.dev, paths: make([]*path, len(c.devices))}
	p.num, err = c.dev.pds.add(p, c.dev.MaxPD)
	return p.num, err
}

// FreePD frees a PD that nothing uses.
func (c *Card) FreePD(num uint16) error {
	switch p := c.dev.pds.get(num); {
	case p == nil:
		return syscall.EINVAL
	case p.users > 0:
		return syscall.EBUSY
	}
	c.dev.pds[num] = nil
	return nil
}

// path is the card's side of an address handle. All of a PD's handles for one
// GID share it.
type path struct {
	pd       *pd
	to       *device
	num      uint16
	handles  int
	answered bool // the peer has acknowledged something
}

// CreateAH returns the number by which a PD's requests name a GID.
func (c *Card) CreateAH(pdNum uint16, gid [16]byte) (num uint16, err error) {
	p := c.dev.pds.get(pdNum)
	to := slices.IndexFunc(c.devices, func(d *device) bool { return d.gid == gid && d.Zone == c.dev.Zone && d.IsEFA() })
	if p == nil || to < 0 {
		return 0, syscall.EINVAL
	}
	route := p.paths[to]
	if route != nil && c.cfg.RefuseSecondAH {
		return 0, syscall.EINVAL
	}
	if route == nil {
		route = &path{pd: p, to: c.devices[to]}
		if route.num, err = c.dev.paths.add(route, c.dev.MaxAH); err != nil {
			return 0, err
		}
		p.paths[to] = route
	}
	route.handles++
	p.users++
	return route.num, nil
}

// DestroyAH undoes one CreateAH. Requests do not hold a handle open.
func (c *Card) DestroyAH(pdNum, num uint16) error {
	route := c.dev.paths.get(num)
	if route == nil || route.pd.num != pdNum {
		return syscall.EINVAL
	}
	p := route.pd
	p.users--
	route.handles--
	if route.handles > 0 {
		return nil
	}
	// Fetch what is posted now, so that it fails and does not use the next AH with this number.
	for q := range c.dev.qps.all {
		if q.pd == p {
			q.fetch()
		}
	}
	p.paths[route.to.index] = nil
	c.dev.paths[num] = nil
	c.unblock()
	return nil
}
