//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/gen/internal/manifest"
	"github.com/efa-go/verbs/gen/internal/rules"
)

// addBitField stores several values in a bit-field, among zeros and among ones.
func (p *probe) addBitField(e manifest.Entry) {
	record, member, _ := strings.Cut(e.C, ".")
	owner, name, _ := strings.Cut(e.Go, ".")
	through := "through"
	if strings.HasPrefix(e.Contract, "bool") {
		through = "throughBool"
	}
	for _, fill := range []byte{0, 0xff} {
		for _, v := range []int64{0, 1, -1, -2, 0x5a5a5a5a5a5a5a5a, -0x123456789abcdef} {
			label := fmt.Sprintf("%s=%d", e.C, v)
			fmt.Fprintf(&p.c, `{ %s s; long long v = %d; __builtin_memset(&s, %d, sizeof s); s.%s = v; printf("%s %%lld ", (long long)s.%[4]s);
				for (size_t i = 0; i < sizeof s; i++) { printf("%%02x", ((unsigned char *)&s)[i]); } puts(""); }`+"\n", p.cType(record), v, fill, member, label)
			fmt.Fprintf(&p.goCode, "store(%q, %d, func(s *%s) int64 { return %s(s.Set%s, s.%[5]s, %d) })\n", label, fill, owner, through, name, v)
			p.facts++
		}
	}
}

func (p *probe) addArray(e manifest.Entry) {
	record, member, _ := strings.Cut(e.C, ".")
	owner, name, _ := strings.Cut(e.Go, ".")
	p.fact("element "+e.C, fmt.Sprintf("offsetof(%s, %s[1])", p.cType(record), member), fmt.Sprintf("arrayOffset((*%s).%s)", owner, name))
}

// checkMembers generates from testdata/members, and compares the result with gcc's.
func checkMembers(t *testing.T, tg target) (*small, manifest.Manifest) {
	s := newSmall(t)
	s.rules.Libc = map[string]rules.Libc{"pthread_mutex_t": rules.RDMACore.Libc["pthread_mutex_t"]}
	s.declare(readFile(t, "testdata/members/members.h"))
	s.generate()
	m, err := manifest.Read(s.root)
	require.NoError(t, err)
	for _, want := range []string{"EFABits.Small", "EFAList.Items", "EFANested.Middle", "EFANested.Octet", "EFAPeer.V6", "SockaddrIn.HostSinPort", "EFAItem.Key"} {
		assert.Contains(t, string(m.Marshal()), "\t"+want+"\t")
	}

	p := newProbe(m)
	want := p.inC(t, tg, "infiniband/efadv.h", filepath.Join(s.prefix, "include"))
	require.Len(t, want, p.facts)
	assert.Contains(t, strings.Join(want, "\n"), "efadv_bits.small=-2 -2 003c00")
	files := s.overlay()
	files["probe_members.go"] = filepath.Join(moduleRoot, "gen/testdata/members/probe.go.txt")
	assert.Empty(t, differences(t, want, p.inGo(t, tg, files)), "package verbs")
	assert.Empty(t, differences(t, want, p.inC(t, tg, "zz_generated_verbs.h", filepath.Join(s.root, "hand"))), "package hand's header")
	t.Logf("%d facts", p.facts)
	return s, m
}

func TestOddMembersMatchGCC(t *testing.T) {
	t.Parallel()
	s, m := checkMembers(t, host)
	assert.Subset(t, checkJSON(t, m, s.overlay()), []string{"EFABits whole", "EFANested whole", "EFAPeer whole", "SockaddrIn6 whole", "EFAList refused"})

	s.declare("union efadv_locks { pthread_mutex_t lock; char room[64]; };")
	assert.Contains(t, s.refusal(), "efadv_locks: the size of lock varies with the architecture")
}

func TestABitFieldThatMovesBreaksCallers(t *testing.T) {
	s := newSmall(t)
	s.declare("struct efadv_x { uint32_t a : 1, reserved : 31; };")
	s.generate()
	edit(t, s.header("efadv.h"), "reserved : 31", "b : 2, reserved : 29")
	assert.Contains(t, s.generate(), "1 added, 0 changed, 0 removed; 0 would break")
	edit(t, s.header("efadv.h"), "a : 1, b : 2", "a : 2, b : 1")
	assert.Contains(t, s.generate(), "BREAKING changed bitfield efadv_x.b (EFAX.B): uint32 of 2 bits at bit 1 -> uint32 of 1 bits at bit 2")
}
