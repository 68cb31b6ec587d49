//go:build linux

package model

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/efa-go/verbs/efasim/internal/abi"
)

type pd struct {
	users
	dev   *device
	num   uint16
	paths []*path // by the index of the device that they lead to
}

func (c *command) allocPD() (err error) {
	p := &pd{dev: c.dev, paths: make([]*path, len(c.devices))}
	if p.num, err = c.dev.pds.add(p, c.dev.MaxPD); err != nil {
		return err
	}
	c.notef(" %d", p.num)
	c.Out(abi.AttrCoreOut, c.add(p))
	c.Out(abi.AttrDriverOut, abi.EFANumberResp{Num: p.num})
	return nil
}

func (p *pd) free() { p.dev.pds[p.num] = nil }

// path is the card's side of an address handle. All of a PD's handles for one
// GID share it.
type path struct {
	pd       *pd
	to       *device
	num      uint16
	handles  int
	answered bool // the peer has acknowledged something
}

type ah struct {
	users // none: requests do not hold a handle open
	ctx   *context
	path  *path
}

func (c *command) createAH() error {
	var req abi.CreateAH
	c.In(abi.AttrCoreIn, &req)
	p, err := find[*pd](c, req.PD)
	if err != nil {
		return err
	}
	c.notef(" for %v", netip.AddrFrom16(req.GID))
	to := slices.IndexFunc(c.devices, func(d *device) bool { return d.gid == req.GID && d.Zone == c.dev.Zone && !d.NotEFA })
	if to < 0 || req.Global == 0 || req.Port != onlyPort || req.GIDIndex != 0 {
		return syscall.EINVAL
	}
	route := p.paths[to]
	if route == nil {
		route = &path{pd: p, to: c.devices[to]}
		if route.num, err = c.dev.paths.add(route, c.dev.MaxAH); err != nil {
			return err
		}
		p.paths[to] = route
	}
	route.handles++
	p.users++
	c.notef(", number %d", route.num)
	c.Out(abi.AttrCoreOut, c.add(&ah{ctx: c.context, path: route}))
	c.Out(abi.AttrDriverOut, abi.EFANumberResp{Num: route.num})
	return nil
}

func (a *ah) free() {
	route, p := a.path, a.path.pd
	p.users--
	if route.handles--; route.handles > 0 {
		return
	}
	// What is already posted must fail, and not follow the number to its next owner.
	for q := range p.dev.qps.all {
		if q.pd == p {
			q.fetch()
		}
	}
	p.paths[route.to.index], p.dev.paths[route.num] = nil, nil
	a.ctx.unblock()
}
