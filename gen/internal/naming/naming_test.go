package naming

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNames(t *testing.T) {
	for c, want := range map[string][2]string{
		"ibv_alloc_pd":            {"AllocPD", "allocPD"},
		"efadv_cq_from_ibv_cq_ex": {"EFACQFromCQEx", "efaCQFromCQEx"},
		"IBV_QP_PKEY_INDEX":       {"QPPKeyIndex", "qpPKeyIndex"},
		"IBV_RATE_2_5_GBPS":       {"Rate2_5Gbps", "rate2_5Gbps"},
		"IBV_RATE_25_GBPS":        {"Rate25Gbps", "rate25Gbps"},
		"___ibv_query_port":       {"QueryPort", "queryPort"},
	} {
		assert.Equal(t, want, [2]string{Exported(c), Unexported(c)}, c)
	}
	assert.Equal(t, "deviceOps", Declared("_ibv_device_ops"))
}

func TestParamsShadowNothing(t *testing.T) {
	for c, want := range map[string]string{"qp_num": "qpNum", "type": "typ", "range": "rangeArg", "cap": "capArg", "err": "errArg"} {
		assert.Equal(t, want, Param(c))
	}
}

func TestCommonPrefixIsWholeWordsAndLeavesOne(t *testing.T) {
	assert.Equal(t, "IBV_QPS_", CommonPrefix("IBV_QPS_RTR", "IBV_QPS_RTS"))
	assert.Equal(t, "IBV_ODP_", CommonPrefix("IBV_ODP_SUPPORT", "IBV_ODP_SUPPORT_IMPLICIT"))
	assert.Equal(t, "IBV_ODP_", CommonPrefix("IBV_ODP_SUPPORT_IMPLICIT", "IBV_ODP_SUPPORT"))
	assert.Empty(t, CommonPrefix("A_B", "C_B"))
}
