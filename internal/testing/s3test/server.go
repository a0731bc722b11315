//go:build unix

package s3test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Bucket is the server's only one, since each costs SeaweedFS several volumes. Tests keep apart by prefix.
const Bucket = "backups"

const (
	accessKey, secretKey, region = "test", "testsecret", "us-east-1"
	patience                     = 2 * time.Minute
)

// UseCredentials gives this process and its children the server's keys, and hides any real ones from the SDK.
func UseCredentials() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	for _, variable := range environment() {
		name, value, _ := strings.Cut(variable, "=")
		os.Setenv(name, value)
	}
}

func environment() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Server is a running SeaweedFS. It is safe for concurrent use.
type Server struct {
	dir, addr string
	client    *s3.Client
	claims    []io.Closer
	sockets   []string // No flag moves these.
	lifeline  io.Closer
	exited    chan struct{}
}

// Start launches a server that lasts as long as the test.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s, err := Launch(tb.Context())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}

// Launch returns once the server takes writes. The context bounds only the start; call Close to end it.
func Launch(ctx context.Context) (*Server, error) {
	weed, err := exec.LookPath(cmp.Or(os.Getenv("TEST_WEED"), "weed"))
	if err != nil {
		return nil, fmt.Errorf("%w: install SeaweedFS with\n"+
			"\tmicromamba create -y -p ~/.cache/weed -c conda-forge seaweedfs && export TEST_WEED=~/.cache/weed/bin/weed", err)
	}
	s := new(Server)
	if err = s.spawn(weed); err == nil {
		err = s.awaitWritable(ctx)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("start SeaweedFS: %w", err)
	}
	return s, nil
}

func (s *Server) spawn(weed string) (err error) {
	// A test's own directory can be too long a name for the sockets.
	if s.dir, err = os.MkdirTemp("", "s3test-"); err != nil {
		return err
	}
	// The pipe closes however we die, and the shell then kills its process group.
	cmd := exec.Command("sh", "-c", `exec 3<&0; (read -r line <&3; kill -9 0) & exec "$@"`, "sh",
		weed, "-logtostderr", "server", "-dir="+s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-s3", "-s3.port.iceberg=0",
		"-filer.localSocket="+filepath.Join(s.dir, "filer.sock"), "-s3.localSocket="+filepath.Join(s.dir, "s3.sock"))
	for _, service := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		port, err := s.reservePort()
		if err != nil {
			return err
		}
		if name, ok := strings.CutSuffix(service, ".port.grpc"); ok {
			s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%s.sock", name, port))
		}
		cmd.Args, s.addr = append(cmd.Args, "-"+service+"="+port), net.JoinHostPort("127.0.0.1", port)
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append(os.Environ(), environment()...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	s.lifeline, s.exited = lifeline, make(chan struct{})
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // It ends by signal, so the status says nothing.
	}()
	s.client = s3.New(s3.Options{
		BaseEndpoint: new("http://" + s.addr), Region: region, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	})
	return nil
}

// reservePort follows kafkatest: a port below those of outgoing connections, claimed by holding its UDP twin.
func (s *Server) reservePort() (string, error) {
	for range 1000 {
		port := strconv.Itoa(10000 + rand.IntN(22000))
		claim, err := net.ListenPacket("udp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		s.claims = append(s.claims, claim)
		if trial, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && trial.Close() == nil {
			return port, nil
		}
	}
	return "", errors.New("found no free loopback port")
}

func (s *Server) logPath() string { return filepath.Join(s.dir, "weed.log") }

func (s *Server) awaitWritable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for made := false; ; {
		var err error
		if !made {
			_, err = s.client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(Bucket)})
		}
		if made = err == nil; made {
			if _, err = s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: new(Bucket), Key: new("ready"), Body: strings.NewReader("ready")}); err == nil {
				return nil
			}
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-s.exited:
		case <-ctx.Done():
		}
		log, _ := os.ReadFile(s.logPath())
		return fmt.Errorf("%w; its log ends with:\n%s", err, log[max(0, len(log)-4096):])
	}
}

// Close kills the server, which would take seconds to stop cleanly, and removes its files.
func (s *Server) Close() {
	if s.lifeline != nil {
		_ = s.lifeline.Close()
		<-s.exited
	}
	for _, socket := range s.sockets {
		_ = os.Remove(socket)
	}
	for _, claim := range s.claims {
		_ = claim.Close()
	}
	_ = os.RemoveAll(s.dir)
}

// URL returns what replicate takes for a prefix of the bucket.
func (s *Server) URL(prefix string) string { return location(s.addr, prefix) }

func location(addr, prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=http://%s&region=%s&use_path_style=true", Bucket, prefix, addr, region)
}

// Sizes returns the size of each object under a prefix, by its whole key.
func (s *Server) Sizes(tb testing.TB, prefix string) map[string]int64 {
	tb.Helper()
	sizes := map[string]int64{}
	pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: new(Bucket), Prefix: new(prefix + "/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(tb.Context())
		check(tb, err)
		for _, object := range page.Contents {
			sizes[*object.Key] = *object.Size
		}
	}
	return sizes
}

// Read downloads an object.
func (s *Server) Read(tb testing.TB, key string) []byte {
	tb.Helper()
	object, err := s.client.GetObject(tb.Context(), &s3.GetObjectInput{Bucket: new(Bucket), Key: &key})
	check(tb, err)
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	check(tb, err)
	return data
}

// Unfinished returns the keys of the multipart uploads under a prefix that were neither completed nor aborted.
func (s *Server) Unfinished(tb testing.TB, prefix string) (keys []string) {
	tb.Helper()
	listed, err := s.client.ListMultipartUploads(tb.Context(), &s3.ListMultipartUploadsInput{Bucket: new(Bucket), Prefix: new(prefix + "/")})
	check(tb, err)
	for _, upload := range listed.Uploads {
		keys = append(keys, *upload.Key)
	}
	return keys
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
