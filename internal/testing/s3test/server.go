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

// Bucket is the server's only bucket, because each costs SeaweedFS several volumes. Tests keep apart by prefix.
const Bucket = "backups"

const (
	accessKey = "test"
	secretKey = "testsecret"
	region    = "us-east-1"

	startTimeout = 2 * time.Minute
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
	claims    []io.Closer // The UDP ports that reservePort holds.
	sockets   []string    // The Unix sockets that SeaweedFS makes in /tmp. No flag moves them.
	lifeline  io.Closer   // Closing this pipe kills the server.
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

// Launch returns once the server takes writes. The context bounds only the start; Close ends the server.
func Launch(ctx context.Context) (*Server, error) {
	weed, err := exec.LookPath(cmp.Or(os.Getenv("TEST_WEED"), "weed"))
	if err != nil {
		return nil, fmt.Errorf("%w: install SeaweedFS with\n"+
			"\tmicromamba create -y -p ~/.cache/weed -c conda-forge seaweedfs && "+
			"export TEST_WEED=~/.cache/weed/bin/weed", err)
	}
	s := new(Server)
	err = s.spawn(weed)
	if err == nil {
		err = s.awaitWritable(ctx)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("start SeaweedFS: %w", err)
	}
	return s, nil
}

// lifelineScript runs its arguments as a command. Its standard input is a pipe from this process. The pipe closes
// however this process dies, and the script then kills its own process group.
const lifelineScript = `exec 3<&0; (read -r line <&3; kill -9 0) & exec "$@"`

func (s *Server) spawn(weed string) error {
	// A test's own directory can have too long a name for the sockets.
	dir, err := os.MkdirTemp("", "s3test-")
	if err != nil {
		return err
	}
	s.dir = dir

	portFlags, err := s.reservePorts()
	if err != nil {
		return err
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command("sh", "-c", lifelineScript, "sh",
		weed, "-logtostderr", "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-s3", "-s3.port.iceberg=0",
		"-filer.localSocket="+filepath.Join(dir, "filer.sock"), "-s3.localSocket="+filepath.Join(dir, "s3.sock"))
	cmd.Args = append(cmd.Args, portFlags...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), environment()...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	s.lifeline = lifeline
	s.exited = make(chan struct{})
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // The server ends by a signal, so its status says nothing.
	}()

	s.client = s3.New(s3.Options{
		BaseEndpoint: new("http://" + s.addr),
		Region:       region,
		UsePathStyle: true,
		Retryer:      aws.NopRetryer{},
		Credentials:  credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	})
	return nil
}

// reservePorts picks the two ports of each of the server's services, and returns the flags that set them.
func (s *Server) reservePorts() ([]string, error) {
	var flags []string
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		httpPort, err := s.reservePort()
		if err != nil {
			return nil, err
		}
		grpcPort, err := s.reservePort()
		if err != nil {
			return nil, err
		}

		flags = append(flags, "-"+service+".port="+httpPort, "-"+service+".port.grpc="+grpcPort)
		s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%s.sock", service, grpcPort))
		if service == "s3" {
			s.addr = net.JoinHostPort("127.0.0.1", httpPort)
		}
	}
	return flags, nil
}

// reservePort picks a TCP port below those that outgoing connections get. As in kafkatest, holding the UDP port of
// the same number keeps other test processes from picking the port too.
func (s *Server) reservePort() (string, error) {
	const firstPort, portCount, tries = 10000, 22000, 1000
	for range tries {
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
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

// awaitWritable creates the bucket, and then waits until an object can be stored in it.
func (s *Server) awaitWritable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	err := s.keepTrying(ctx, func() error {
		_, err := s.client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(Bucket)})
		return err
	})
	if err != nil {
		return err
	}
	return s.keepTrying(ctx, func() error {
		object := &s3.PutObjectInput{Bucket: new(Bucket), Key: new("ready"), Body: strings.NewReader("ready")}
		_, err := s.client.PutObject(ctx, object)
		return err
	})
}

// keepTrying repeats a request until it works, the server exits or the context ends.
func (s *Server) keepTrying(ctx context.Context, request func() error) error {
	const pause, shownLogBytes = 50 * time.Millisecond, 4096
	for {
		err := request()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
			continue
		case <-s.exited:
		case <-ctx.Done():
		}
		log, _ := os.ReadFile(s.logPath())
		return fmt.Errorf("%w; the server's log ends with:\n%s", err, log[max(0, len(log)-shownLogBytes):])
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
	request := &s3.ListMultipartUploadsInput{Bucket: new(Bucket), Prefix: new(prefix + "/")}
	listed, err := s.client.ListMultipartUploads(tb.Context(), request)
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
