package stats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"github.com/efa-go/verbs/internal/sysfs"
)

var (
	upDesc = prometheus.NewDesc("efa_device_up", "Whether the card has a driver, and its counters could be read.", []string{"device"}, nil)

	infoDesc = prometheus.NewDesc("efa_device_info", "What the device is and where it sits. The value is always 1.",
		[]string{"device", "pci_address", "numa_node", "part_id", "driver_version", "emulated"}, nil)

	notInMetricName = regexp.MustCompile(`\W`)
)

// help describes the counters that an operator watches. The others get a general text.
var help = map[string]string{
	"tx_bytes":                    "Bytes that the device has transmitted.",
	"tx_pkts":                     "Packets that the device has transmitted.",
	"rx_bytes":                    "Bytes that the device has received.",
	"rx_pkts":                     "Packets that the device has received.",
	"rx_drops":                    "Packets that the device received and then dropped.",
	"retrans_bytes":               "Bytes that SRD has sent again.",
	"retrans_pkts":                "Packets that SRD has sent again.",
	"retrans_timeout_events":      "Times that SRD traffic timed out.",
	"unresponsive_remote_events":  "Times that a peer did not respond.",
	"impaired_remote_conn_events": "Times that the connection to a peer was impaired.",
	"rdma_read_wr_err":            "RDMA reads that failed.",
	"rdma_write_wr_err":           "RDMA writes that failed.",
}

// collector describes nothing in advance, since the driver decides which counters exist.
type collector struct {
	source   *Source
	emulated bool
}

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		metrics <- metric
	}
	for _, sample := range c.source.Read() {
		up := 1.0
		if sample.Error != "" {
			up = 0
		}
		emit(upDesc, prometheus.GaugeValue, up, sample.Name)
		emit(infoDesc, prometheus.GaugeValue, 1, sample.Name, sample.PCIAddress, strconv.Itoa(sample.function.NUMANode),
			fmt.Sprintf("%#x", sample.function.Device), sysfs.Root().RDMADevice(sample.Name).DriverVersion, strconv.FormatBool(c.emulated))
		for name, count := range sample.Counters {
			desc := prometheus.NewDesc("efa_"+notInMetricName.ReplaceAllString(name, "_")+"_total",
				cmp.Or(help[name], "The EFA driver's counter "+name+"."), []string{"device"}, nil)
			emit(desc, prometheus.CounterValue, float64(count), sample.Name)
		}
	}
}

// Exporter turns a Source's counters into Prometheus's metrics.
type Exporter struct{ registry *prometheus.Registry }

// NewExporter takes emulated for a label of efa_device_info.
func NewExporter(source *Source, emulated bool) Exporter {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{source, emulated})
	return Exporter{registry}
}

// Write writes one exposition in the text format.
func (e Exporter) Write(w io.Writer) error {
	families, err := e.registry.Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return nil
}

// Path is where Serve has the metrics.
const Path = "/metrics"

const (
	// maxScrapes bounds the reads of sysfs at one time, as each is a command to a device.
	maxScrapes = 4
	// clientTimeout is for a client to send its request, and again to take the answer.
	clientTimeout = 30 * time.Second
)

// Serve answers scrapes, each with fresh counters, until ctx ends. It closes listener.
func (e Exporter) Serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.Handle("GET "+Path, promhttp.HandlerFor(e.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	server := &http.Server{Handler: mux, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
