// Detects private hosts and redacts credentials from URLs.
import { lookup } from 'node:dns/promises'
import { BlockList } from 'node:net'
import type { Host } from 'pipechat'

/** Loopback, private, link-local, carrier-grade NAT, multicast and reserved ranges. */
const PRIVATE_RANGES = [
  '0.0.0.0/8',
  '10.0.0.0/8',
  '100.64.0.0/10',
  '127.0.0.0/8',
  '169.254.0.0/16',
  '172.16.0.0/12',
  '192.0.0.0/24',
  '192.168.0.0/16',
  '224.0.0.0/3',
  '::/96',
  'fc00::/7',
  'fe80::/9',
  'ff00::/8',
]
const SECRET_PARAMETER =
  /token|key|secret|passw|pwd|auth(?!or)|authoriz|credential|session|signature|^(sig|code|jwt|pass)$/i

/** Returns one flag per IP address of `hostname`, `true` if it is private. Empty if only a proxy can resolve it. */
export async function classifyHostAddresses({ hostname }: URL): Promise<boolean[]> {
  if (/(^|\.)localhost\.?$/.test(hostname)) return [true]
  const ranges = new BlockList()
  for (const range of PRIVATE_RANGES) {
    const [network = '', prefixLength] = range.split('/')
    ranges.addSubnet(network, Number(prefixLength), network.includes(':') ? 'ipv6' : 'ipv4')
  }
  const addresses = await lookup(hostname.replace(/^\[|\]$/g, ''), { all: true }).catch(() => [])
  return addresses.map(({ address, family }) => ranges.check(address, family === 6 ? 'ipv6' : 'ipv4'))
}

/** Masks the credentials of `url` for the rest of the run, because a page may repeat them, as in a link. */
export function registerUrlCredentials(url: URL, host: Host): void {
  host.addSecret(url.href, 'URL')
  for (const parameter of url.search.slice(1).split('&')) {
    const [[name = '', value = ''] = []] = new URLSearchParams(parameter)
    if (!value || !SECRET_PARAMETER.test(name)) continue
    for (const encodedValue of [value, parameter.slice(parameter.indexOf('=') + 1), encodeURIComponent(value)]) {
      host.addSecret(encodedValue, name)
      // A value that is too short or common to mask everywhere is masked together with its name.
      if (host.mask(encodedValue) === encodedValue) host.addSecret(`${name}=${encodedValue}`)
    }
  }
}

/** Removes the user name, password and fragment, and redacts query values whose names match `SECRET_PARAMETER`. */
export function redactUrlCredentials(url: URL): URL {
  const redactedUrl = new URL(url)
  redactedUrl.username = redactedUrl.password = redactedUrl.hash = ''
  const parameters = redactedUrl.search.slice(1).split('&')
  const redactedParameters = parameters.map((parameter) => {
    const [name = '', value] = parameter.split('=')
    return value && SECRET_PARAMETER.test(name) ? `${name}=hidden` : parameter
  })
  redactedUrl.search = redactedParameters.join('&')
  return redactedUrl
}
