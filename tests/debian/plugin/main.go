// A plugin of each of nomad-autoscaler's three kinds, on the real go-plugin library. Its name is its file's,
// and its arguments are its kind and a folder. Files there hold its answers and record what it was asked.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/golang/protobuf/proto"
	anypb "github.com/golang/protobuf/ptypes/any"
	"github.com/golang/protobuf/ptypes/duration"
	"github.com/golang/protobuf/ptypes/empty"
	"github.com/golang/protobuf/ptypes/timestamp"
	plugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const none, down, up = 1, 2, 3

// With this in it, a tagged struct is a protobuf message. The library passes over a field of this name.
type XXX_NoUnkeyedLiteral struct{}

func (XXX_NoUnkeyedLiteral) Reset()         {}
func (XXX_NoUnkeyedLiteral) String() string { return "" }
func (XXX_NoUnkeyedLiteral) ProtoMessage()  {}

type Info struct {
	XXX_NoUnkeyedLiteral
	Name string `protobuf:"bytes,1,opt,name=name,proto3"`
	Kind int32  `protobuf:"varint,2,opt,name=kind,proto3"`
}
type Config struct {
	XXX_NoUnkeyedLiteral
	Config map[string]string `protobuf:"bytes,1,rep,name=config,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"bytes,2,opt,name=value,proto3"`
}
type Point struct {
	XXX_NoUnkeyedLiteral
	Time  *timestamp.Timestamp `protobuf:"bytes,1,opt,name=time,proto3"`
	Value float64              `protobuf:"fixed64,2,opt,name=value,proto3"`
}
type Range struct {
	XXX_NoUnkeyedLiteral
	To   *timestamp.Timestamp `protobuf:"bytes,1,opt,name=to,proto3"`
	From *timestamp.Timestamp `protobuf:"bytes,2,opt,name=from,proto3"`
}
type Query struct {
	XXX_NoUnkeyedLiteral
	Query string `protobuf:"bytes,1,opt,name=query,proto3"`
	Range *Range `protobuf:"bytes,2,opt,name=range,proto3"`
}
type Points struct {
	XXX_NoUnkeyedLiteral
	Points []*Point `protobuf:"bytes,1,rep,name=points,proto3"`
}
type Action struct {
	XXX_NoUnkeyedLiteral
	Count     int64      `protobuf:"varint,1,opt,name=count,proto3"`
	Reason    string     `protobuf:"bytes,2,opt,name=reason,proto3"`
	Error     bool       `protobuf:"varint,3,opt,name=error,proto3"`
	Direction int32      `protobuf:"varint,4,opt,name=direction,proto3"`
	Meta      *anypb.Any `protobuf:"bytes,5,opt,name=meta,proto3"`
}
type Strategy struct {
	XXX_NoUnkeyedLiteral
	Name   string            `protobuf:"bytes,1,opt,name=name,proto3"`
	Config map[string]string `protobuf:"bytes,2,rep,name=config,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"bytes,2,opt,name=value,proto3"`
}
type Check struct {
	XXX_NoUnkeyedLiteral
	Name     string             `protobuf:"bytes,1,opt,name=name,proto3"`
	Source   string             `protobuf:"bytes,2,opt,name=source,proto3"`
	Query    string             `protobuf:"bytes,3,opt,name=query,proto3"`
	Window   *duration.Duration `protobuf:"bytes,4,opt,name=window,proto3"`
	Strategy *Strategy          `protobuf:"bytes,5,opt,name=strategy,proto3"`
}
type Run struct {
	XXX_NoUnkeyedLiteral
	Action *Action  `protobuf:"bytes,1,opt,name=action,proto3"`
	Check  *Check   `protobuf:"bytes,2,opt,name=check,proto3"`
	Points []*Point `protobuf:"bytes,3,rep,name=points,proto3"`
	Count  int64    `protobuf:"varint,4,opt,name=count,proto3"`
}
type Scale struct {
	XXX_NoUnkeyedLiteral
	Action *Action           `protobuf:"bytes,1,opt,name=action,proto3"`
	Config map[string]string `protobuf:"bytes,2,rep,name=config,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"bytes,2,opt,name=value,proto3"`
}
type Status struct {
	XXX_NoUnkeyedLiteral
	Ready bool              `protobuf:"varint,1,opt,name=ready,proto3"`
	Count int64             `protobuf:"varint,2,opt,name=count,proto3"`
	Meta  map[string]string `protobuf:"bytes,3,rep,name=meta,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"bytes,2,opt,name=value,proto3"`
}

type Printed struct {
	XXX_NoUnkeyedLiteral
	Channel int32  `protobuf:"varint,1,opt,name=channel,proto3"`
	Data    []byte `protobuf:"bytes,2,opt,name=data,proto3"`
}

func read(name string) string {
	text, _ := os.ReadFile(filepath.Join(os.Args[2], name))
	return string(text)
}

func write(name string, value interface{}) {
	text, _ := json.Marshal(value)
	path := filepath.Join(os.Args[2], name)
	if file, err := os.CreateTemp(os.Args[2], "new"); err == nil {
		file.Write(text)
		file.Close()
		os.Rename(file.Name(), path)
	}
}

func info(*empty.Empty) (proto.Message, error) {
	kinds := map[string]int32{"apm": 1, "strategy": 2, "target": 3}
	return &Info{Name: filepath.Base(os.Args[0]), Kind: kinds[os.Args[1]]}, nil
}

func setConfig(*Config) (proto.Message, error) { return &empty.Empty{}, nil }

// The query names a file of values, oldest first. They are sent newest first.
func query(in *Query) (proto.Message, error) {
	out := &Points{}
	for i, word := range strings.Fields(read(in.Query)) {
		value, _ := strconv.ParseFloat(word, 64)
		at := &timestamp.Timestamp{Seconds: in.Range.From.Seconds + int64(i)}
		out.Points = append([]*Point{{Time: at, Value: value}}, out.Points...)
	}
	return out, nil
}

// Enough for the highest point, at `each` for one. With `down_to`, that count whatever the points are.
func run(in *Run) (proto.Message, error) {
	if count, err := strconv.ParseInt(in.Check.Strategy.Config["down_to"], 10, 64); err == nil {
		return &Run{Action: &Action{Count: count, Direction: down}}, nil
	}
	each, err := strconv.ParseFloat(in.Check.Strategy.Config["each"], 64)
	if err != nil {
		return nil, errors.New("each is missing")
	}
	peak := math.Inf(-1)
	for _, point := range in.Points {
		peak = math.Max(peak, point.Value)
	}
	action := &Action{Direction: none}
	if count := int64(math.Ceil(peak / each)); count > in.Count {
		action = &Action{Count: count, Direction: up}
	} else if count < in.Count {
		action = &Action{Count: count, Direction: down}
	}
	return &Run{Action: action, Check: in.Check, Points: in.Points}, nil
}

func targetStatus(*Config) (proto.Message, error) {
	count, _ := strconv.ParseInt(read("count"), 10, 64)
	if read("unready") != "" {
		return &Status{}, nil // as nomad-autoscaler's own targets answer
	}
	meta := map[string]string{"a": "b", "nomad_autoscaler.last_event": read("last_event")}
	return &Status{Ready: true, Count: count, Meta: meta}, nil
}

func scale(in *Scale) (proto.Message, error) {
	var meta map[string]interface{}
	if err := json.Unmarshal(in.Action.Meta.GetValue(), &meta); err != nil {
		return nil, err
	}
	write("count", in.Action.Count)
	return &empty.Empty{}, nil
}

// A file such as Scale.fault makes that call skip, hang, crash, or fail with the file's text.
// It first prints what is in a file such as Scale.print, to both channels.
func method[Request any](name string, answer func(*Request) (proto.Message, error)) grpc.MethodDesc {
	handle := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		in := new(Request)
		if err := decode(in); err != nil {
			return nil, err
		}
		write(name+".json", in)
		if text := read(name + ".print"); text != "" {
			streams.print(text)
		}
		switch fault := read(name + ".fault"); fault {
		case "":
			return answer(in)
		case "skip":
			return nil, status.Error(codes.Aborted, "no node is empty")
		case "hang":
			select {}
		case "crash":
			os.Exit(3)
			return nil, nil
		default:
			return nil, errors.New(fault)
		}
	}
	return grpc.MethodDesc{MethodName: name, Handler: handle}
}

// go-plugin 1.1 and later send what a plugin prints through the service GRPCStdio, in pieces of 1 KiB, and a
// print blocks while nobody takes them. Debian's is older, so with it this stands in for that service.
type stdio struct{ pieces chan *Printed }

var streams stdio

func (s stdio) print(text string) {
	for i, file := range []*os.File{os.Stdout, os.Stderr} {
		if s.pieces == nil {
			fmt.Fprint(file, text)
			continue
		}
		for rest := []byte(text); len(rest) > 0; {
			size := int(math.Min(1024, float64(len(rest))))
			s.pieces <- &Printed{Channel: int32(i + 1), Data: rest[:size]}
			rest = rest[size:]
		}
	}
}

func serveStdio(server *grpc.Server) {
	const name = "plugin.GRPCStdio"
	if _, builtIn := server.GetServiceInfo()[name]; builtIn || read("no-stdio") != "" {
		return
	}
	streams.pieces = make(chan *Printed)
	send := func(_ any, stream grpc.ServerStream) error {
		for {
			select {
			case piece := <-streams.pieces:
				if err := stream.SendMsg(piece); err != nil {
					return err
				}
			case <-stream.Context().Done():
				return nil
			}
		}
	}
	call := grpc.StreamDesc{StreamName: "StreamStdio", Handler: send, ServerStreams: true}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: name, HandlerType: (*any)(nil), Streams: []grpc.StreamDesc{call}}, served{})
}

type served struct{ plugin.NetRPCUnsupportedPlugin }

func (served) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.New("it only serves")
}

func (served) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	register := func(kind, service string, methods ...grpc.MethodDesc) {
		if kind == "base" || kind == os.Args[1] {
			name := fmt.Sprintf("hashicorp.nomad_autoscaler.plugins.%s.proto.v1.%sPluginService", kind, service)
			server.RegisterService(&grpc.ServiceDesc{ServiceName: name, HandlerType: (*any)(nil), Methods: methods}, served{})
		}
	}
	serveStdio(server)
	register("base", "Base", method("PluginInfo", info), method("SetConfig", setConfig))
	register("apm", "APM", method("Query", query))
	register("strategy", "Strategy", method("Run", run))
	register("target", "Target", method("Status", targetStatus), method("Scale", scale))
	return nil
}

func main() {
	write("environment.json", os.Environ())
	write("pid", os.Getpid())
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  1,
			MagicCookieKey:   "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
		},
		Plugins:    map[string]plugin.Plugin{os.Args[1]: served{}},
		GRPCServer: plugin.DefaultGRPCServer,
	})
}
