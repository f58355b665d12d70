// The seccomp filter, in classic BPF, that denies system calls in the sandbox.

const SYSCALL_NUMBERS = {
  x64: {
    architecture: 0xc000003e,
    ...{ socket: 41, socketpair: 53, fcntl: 72, ptrace: 101, writeMemory: 311 },
    namespaceCalls: [56, 272],
    keyrings: [248, 249, 250],
  },
  arm64: {
    architecture: 0xc00000b7,
    ...{ socket: 198, socketpair: 199, fcntl: 25, ptrace: 117, writeMemory: 271 },
    namespaceCalls: [220, 97],
    keyrings: [217, 218, 219],
  },
}
/** These numbers are the same on all architectures. io_uring could create sockets without calling `socket`. */
const IO_URING_SETUP = 425
const CLONE3 = 435
const PIDFD_GETFD = 438
/** On x64, numbers from this value up select the same system calls in the x32 ABI. */
const X32_SYSCALL_BIT = 0x40000000

/** IPv4, IPv6 and netlink. Others, such as vsock, are not confined by a network namespace. */
const NETWORK_FAMILIES = [2, 10, 16]
const AF_UNIX = 1
/** SOCK_STREAM and SOCK_SEQPACKET. A pair of such sockets cannot be connected to another address. */
const CONNECTED_SOCKET_TYPES = [1, 5]
const SOCKET_TYPE_MASK = 0xf
const CLONE_NEWUSER = 0x10000000
const F_SETSIG = 10
const SIGCONT = 18

const SECCOMP_DATA_OFFSETS = { call: 0, architecture: 4, argument: (index: number) => 16 + 8 * index }
const ERRNO = { EPERM: 1, ENOSYS: 38, EAFNOSUPPORT: 97 }

type Instruction = [code: number, skipIfTrue: number, skipIfFalse: number, value: number]

const loadWord = (offset: number): Instruction => [0x20, 0, 0, offset]
const applyMask = (mask: number): Instruction => [0x54, 0, 0, mask]
const ALLOW: Instruction = [0x06, 0, 0, 0x7fff0000]
const returnErrno = (error: keyof typeof ERRNO): Instruction => [0x06, 0, 0, 0x50000 + ERRNO[error]]
const runIfEqual = (value: number, ...body: Instruction[]): Instruction[] => [[0x15, 0, body.length, value], ...body]
const runUnlessEqual = (value: number, body: Instruction): Instruction[] => [[0x15, 1, 0, value], body]
const runIfAtLeast = (value: number, body: Instruction): Instruction[] => [[0x35, 0, 1, value], body]

/** Denies `syscall` with EPERM if its arguments equal all `argumentValues`, which are keyed by argument index. */
function denyWithArguments(syscall: number, argumentValues: Record<number, number>): Instruction[] {
  const comparisons = Object.entries(argumentValues).flatMap(([index, value]) => [
    loadWord(SECCOMP_DATA_OFFSETS.argument(Number(index))),
    ...runUnlessEqual(value, ALLOW),
  ])
  return runIfEqual(syscall, ...comparisons, returnErrno('EPERM'))
}

/**
 * `namespaceCalls` are `clone` and `unshare`. The flags of `clone3` are in memory, which a filter cannot read; on ENOSYS,
 * callers fall back to `clone`.
 */
function denyUserNamespaces(namespaceCalls: number[]): Instruction[] {
  const flagFilter = [
    loadWord(SECCOMP_DATA_OFFSETS.argument(0)),
    applyMask(CLONE_NEWUSER),
    ...runIfEqual(0, ALLOW),
    returnErrno('EPERM'),
  ]
  return [
    ...runIfEqual(CLONE3, returnErrno('ENOSYS')),
    ...namespaceCalls.flatMap((syscall) => runIfEqual(syscall, ...flagFilter)),
  ]
}

export const hasSeccompProgram = (arch: string): arch is keyof typeof SYSCALL_NUMBERS => arch in SYSCALL_NUMBERS

const allowValues = (values: number[]): Instruction[] => [
  ...values.flatMap((value) => runIfEqual(value, ALLOW)),
  returnErrno('EAFNOSUPPORT'),
]

/**
 * The host's network namespace includes its abstract Unix sockets, such as those of X11 and D-Bus, which no mount can
 * hide. With `hasNetwork`, Unix sockets are therefore limited to connected pairs.
 */
export function buildSeccompProgram(
  arch: keyof typeof SYSCALL_NUMBERS,
  hasNetwork = false,
  deniesUserNamespaces = false,
): Buffer {
  const syscalls = SYSCALL_NUMBERS[arch]
  const familyFilter = [
    loadWord(SECCOMP_DATA_OFFSETS.argument(0)),
    ...allowValues(hasNetwork ? NETWORK_FAMILIES : [AF_UNIX, ...NETWORK_FAMILIES]),
  ]
  const pairTypeFilter = [
    loadWord(SECCOMP_DATA_OFFSETS.argument(1)),
    applyMask(SOCKET_TYPE_MASK),
    ...allowValues(CONNECTED_SOCKET_TYPES),
  ]
  const program = [
    loadWord(SECCOMP_DATA_OFFSETS.architecture),
    ...runUnlessEqual(syscalls.architecture, returnErrno('ENOSYS')),
    loadWord(SECCOMP_DATA_OFFSETS.call),
    ...runIfAtLeast(X32_SYSCALL_BIT, returnErrno('ENOSYS')),
    ...[...syscalls.keyrings, IO_URING_SETUP, PIDFD_GETFD].flatMap((syscall) =>
      runIfEqual(syscall, returnErrno('ENOSYS')),
    ),
    ...(deniesUserNamespaces ? denyUserNamespaces(syscalls.namespaceCalls) : []),
    ...runIfEqual(syscalls.socket, ...familyFilter),
    ...runIfEqual(syscalls.socketpair, ...(hasNetwork ? pairTypeFilter : familyFilter)),
    // PID 1 pauses the other processes, so none may trace it, write its memory, or request SIGCONT on file I/O.
    ...denyWithArguments(syscalls.ptrace, { 1: 1 }),
    ...denyWithArguments(syscalls.writeMemory, { 0: 1 }),
    ...denyWithArguments(syscalls.fcntl, { 1: F_SETSIG, 2: SIGCONT }),
    ALLOW,
  ]
  const bytes = Buffer.alloc(program.length * 8)
  for (const [index, [code, skipIfTrue, skipIfFalse, value]] of program.entries()) {
    bytes.writeUInt16LE(code, index * 8)
    bytes.set([skipIfTrue, skipIfFalse], index * 8 + 2)
    bytes.writeUInt32LE(value, index * 8 + 4)
  }
  return bytes
}
