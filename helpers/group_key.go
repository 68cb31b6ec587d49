package helpers

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/efa-go/verbs/internal/launcher"
)

const keyVariable = "EFA_JOB_KEY"

// findKey returns the first of given, the variable and the user's file.
func findKey(given []byte, getenv launcher.Getenv) ([]byte, error) {
	if len(given) > 0 {
		return trimKey(given, "Key")
	}
	if text := getenv(keyVariable); text != "" {
		return trimKey([]byte(text), keyVariable)
	}
	path, text, err := readKeyFile()
	if err != nil {
		return nil, fmt.Errorf("get the job's key: %w; give all ranks the same secret in %s", err, keyVariable)
	}
	return trimKey(text, path)
}

// trimKey drops what an editor or a shell adds, so that a key is the same wherever it is kept.
func trimKey(text []byte, from string) ([]byte, error) {
	key := bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if len(key) == 0 {
		return nil, fmt.Errorf("the job's key, from %s, is blank; put a secret there, or remove it", from)
	}
	return key, nil
}

func readKeyFile() (path string, text []byte, err error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "efa", "key")
	text, err = os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return path, text, err
	}
	if err := createKeyFile(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return path, nil, err
	}
	text, err = os.ReadFile(path)
	return path, text, err
}

// createKeyFile links a finished file into place, so that of the ranks that start together
// one wins, and none reads half a key.
func createKeyFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "key-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = fmt.Fprintln(file, rand.Text())
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}

var errWrongKey = errors.New("it has another key; give all ranks the same " + keyVariable +
	", as hosts that share no home folder each make a key of their own")

// groupTLS returns the configuration of both ends. Each derives one Ed25519 key from the job's,
// and accepts only a peer that proves it has the same. The derivation stays the same in every
// version, so that two versions get as far as telling each other so.
func groupTLS(key []byte) (*tls.Config, error) {
	seed, err := hkdf.Key(sha256.New, key, nil, "efa group certificate", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // there is no authority or name: VerifyConnection pins the key
		VerifyConnection: func(state tls.ConnectionState) error {
			if !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errWrongKey
			}
			return nil
		},
	}, nil
}
