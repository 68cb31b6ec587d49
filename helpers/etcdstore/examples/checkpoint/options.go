//go:build linux

package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/efa-go/verbs/internal/launcher"
)

type options struct {
	etcd       clientv3.ConfigSpec
	job        string
	rank, size int
	file, out  string
	devices    []string
	timeout    time.Duration
}

func parseOptions(args []string, getenv func(string) string) (options, error) {
	tls := new(clientv3.SecureConfig)
	opts := options{etcd: clientv3.ConfigSpec{Secure: tls}}
	flags := flag.NewFlagSet("checkpoint", flag.ContinueOnError)
	endpoints := flags.String("etcd", "", "the `addresses` of etcd, with commas between (required)")
	flags.StringVar(&tls.Cacert, "cacert", "", "the `file` of the authority that signed etcd's certificate")
	flags.StringVar(&tls.Cert, "cert", "", "the `file` of this client's certificate")
	flags.StringVar(&tls.Key, "key", "", "the `file` of its key")
	flags.StringVar(&opts.job, "job", "", "an `id` that only this job's ranks share (default: the launcher's)")
	rank := flags.String("rank", "", "this process's `number`, from 0 (default: the launcher's)")
	size := flags.String("size", "", "the `number` of ranks (default: the launcher's)")
	flags.StringVar(&opts.file, "file", "", "the `path` that rank 0 serves")
	flags.StringVar(&opts.out, "out", "", "the `path` that the other ranks replace with their copy (default: only check it)")
	devices := flags.String("devices", "", "the `names` of EFA devices, with commas between (default: all)")
	flags.DurationVar(&opts.timeout, "timeout", 10*time.Minute, "the limit for the whole run")

	flags.SetOutput(io.Discard) // main prints the error
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(os.Stdout)
		flags.Usage()
		return opts, err
	case err != nil:
		return opts, fmt.Errorf("%w; see --help", err)
	case flags.NArg() > 0:
		return opts, fmt.Errorf("%q is not a flag; give the file as --file", flags.Arg(0))
	}
	opts.etcd.Endpoints, opts.devices = splitList(*endpoints), splitList(*devices)
	tls.InsecureTransport = *tls == clientv3.SecureConfig{}
	place, err := launcher.Find(*rank, *size, getenv)
	if err != nil {
		return opts, err
	}
	opts.rank, opts.size, opts.job = place.Rank, place.Size, cmp.Or(opts.job, place.Job)
	return opts, opts.check()
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (o *options) check() error {
	switch {
	case len(o.etcd.Endpoints) == 0:
		return errors.New("the ranks need an etcd to meet at; give its address as --etcd HOST:PORT")
	case strings.TrimSpace(o.job) == "":
		return errors.New("no launcher has named the job; give all ranks the same --job ID")
	case o.rank == 0 && o.file == "":
		return errors.New("rank 0 needs something to serve; give --file PATH")
	case o.timeout <= 0:
		return fmt.Errorf("--timeout is %v; give a positive time, such as 10m", o.timeout)
	}
	return nil
}
