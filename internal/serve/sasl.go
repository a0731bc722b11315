package serve

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This is the server's half of RFC 5802 as Kafka speaks it: no SASLprep and no channel binding. The
// libraries that have one insist on the exact nonce, which locks out librdkafka before 2.6.1.

const (
	scramIterations = 4096 // Kafka's default.
	refusalDelay    = 100 * time.Millisecond
)

type mechanism func() hash.Hash

var mechanisms = map[string]mechanism{"SCRAM-SHA-256": sha256.New, "SCRAM-SHA-512": sha512.New}

func (m mechanism) sign(key []byte, message string) []byte {
	mac := hmac.New(m, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

func (m mechanism) sum(data []byte) []byte {
	h := m()
	h.Write(data)
	return h.Sum(nil)
}

// users holds what is needed to check passwords, and not the passwords.
type users struct {
	secret []byte // Salts derive from it, so that a name that does not exist has a steady one too.
	keys   map[account]scramKeys
}

type account struct{ name, mechanism string }

type scramKeys struct{ stored, server []byte }

func (u *users) salt(name string) []byte { return mechanism(sha256.New).sign(u.secret, name) }

func loadUsers(path string) (*users, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	u := &users{secret: []byte(rand.Text()), keys: map[account]scramKeys{}}
	names := set[string]{}
	for i, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, password, _ := strings.Cut(line, "=")
		if name, password = strings.TrimSpace(name), strings.TrimSpace(password); name == "" || password == "" {
			return nil, fmt.Errorf("line %d of %s is not NAME=PASSWORD", i+1, path)
		}
		if !names.add(name) {
			return nil, fmt.Errorf("line %d of %s repeats a name", i+1, path)
		}
		for mechanismName, m := range mechanisms {
			salted, err := pbkdf2.Key(m, password, u.salt(name), scramIterations, m().Size())
			if err != nil {
				return nil, err
			}
			u.keys[account{name, mechanismName}] = scramKeys{m.sum(m.sign(salted, "Client Key")), m.sign(salted, "Server Key")}
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has no NAME=PASSWORD line", path)
	}
	return u, nil
}

// signIn is how far a connection has come with SCRAM.
type signIn struct {
	account
	header, nonce, transcript string // Set by the first message.
	done                      bool
}

var (
	errNotSCRAM    = errors.New("the client's SCRAM message is malformed")
	errCredentials = errors.New("wrong user name or password")
	unescapeName   = strings.NewReplacer("=2C", ",", "=3D", "=")
)

func (s *signIn) challenge(u *users, message string) (string, error) {
	parts := strings.SplitN(message, ",", 5) // Binding, whom to act as, name, nonce and extensions.
	if len(parts) < 4 || parts[0] != "n" && parts[0] != "y" {
		return "", errNotSCRAM
	}
	name, named := strings.CutPrefix(parts[2], "n=")
	nonce, fresh := strings.CutPrefix(parts[3], "r=")
	if !named || !fresh || parts[1] != "" && parts[1] != "a="+name {
		return "", errNotSCRAM
	}
	s.name, s.header, s.nonce = unescapeName.Replace(name), parts[0]+","+parts[1]+",", nonce+rand.Text()
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(u.salt(s.name)), scramIterations)
	s.transcript = message[len(s.header):] + "," + reply
	return reply, nil
}

func (s *signIn) verify(u *users, message string) (string, error) {
	m := mechanisms[s.mechanism]
	signed, encodedProof, _ := strings.Cut(message, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	rest, bound := strings.CutPrefix(signed, "c="+base64.StdEncoding.EncodeToString([]byte(s.header))+",r=")
	nonce, _, _ := strings.Cut(rest, ",")
	// Old librdkafka puts its own nonce in front once more. The proof covers ours in any case.
	if err != nil || len(proof) != m().Size() || !bound || !strings.HasSuffix(nonce, s.nonce) {
		return "", errNotSCRAM
	}
	keys, transcript := u.keys[s.account], s.transcript+","+signed
	subtle.XORBytes(proof, proof, m.sign(keys.stored, transcript))
	if s.done = hmac.Equal(m.sum(proof), keys.stored); !s.done {
		return "", errCredentials
	}
	return "v=" + base64.StdEncoding.EncodeToString(m.sign(keys.server, transcript)), nil
}

var errSASLOrder = errors.New("a SASL request came out of turn")

func (c *connection) saslHandshake(request *kmsg.SASLHandshakeRequest, response *kmsg.SASLHandshakeResponse) error {
	response.SupportedMechanisms = slices.Sorted(maps.Keys(mechanisms))
	switch {
	case c.signIn.mechanism != "":
		response.ErrorCode, c.farewell = kerr.IllegalSaslState.Code, errSASLOrder
	case request.Version == 0: // It is listed only because librdkafka looks for it.
		response.ErrorCode, c.farewell = kerr.UnsupportedVersion.Code, errors.New("SASL needs a client made for Kafka 1.0 or later")
	case mechanisms[request.Mechanism] == nil:
		response.ErrorCode, c.farewell = kerr.UnsupportedSaslMechanism.Code, errors.New("the client's SASL mechanism is not SCRAM-SHA-256 or SCRAM-SHA-512")
	default:
		c.signIn.mechanism = request.Mechanism
	}
	return nil
}

func (c *connection) saslAuthenticate(request *kmsg.SASLAuthenticateRequest, response *kmsg.SASLAuthenticateResponse) error {
	if c.signIn.mechanism == "" || c.signIn.done {
		response.ErrorCode, c.farewell = kerr.IllegalSaslState.Code, errSASLOrder
		return nil
	}
	step := c.signIn.verify
	if c.signIn.nonce == "" {
		step = c.signIn.challenge
	}
	reply, err := step(c.config.users, string(request.SASLAuthBytes))
	if response.SASLAuthBytes = []byte(reply); err != nil {
		response.ErrorCode, response.ErrorMessage, c.farewell = kerr.SaslAuthenticationFailed.Code, new(err.Error()), err
		time.Sleep(refusalDelay)
	}
	return nil
}
