// Patterns for files that usually contain secrets. Matching is by path only, and case-insensitive.

const joinAlternatives = (patterns: RegExp[]): string => `(?:${patterns.map(({ source }) => source).join('|')})`

/** Directories whose entire content is secret. */
const SECRET_DIRECTORY = /\/\.(ssh|gnupg|aws|azure|kube|password-store|config\/gcloud)(\/|$)/i

const SECRET_FILE_NAMES = joinAlternatives([
  /\.env([._ \d-][^/]*)?/,
  /\.dev\.vars(\.[^/]*)?/,
  /\.(envrc|netrc|npmrc|pypirc|pgpass|htpasswd|my\.cnf|git-credentials|vault-token|\w*_history)/,
  /\.docker\/config\.json|\.config\/gh\/hosts\.yml|\.chat\/config\.yaml/,
  /id_[\w@ -]+/,
  /etc\/g?shadow-?|proc\/.*\/environ/,
])
const SECRET_EXTENSIONS = joinAlternatives([
  /env(\.(local|dev|development|staging|prod|production))?/,
  /pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfstate/,
])
const SECRET_FILE = new RegExp(`(/${SECRET_FILE_NAMES}|\\.${SECRET_EXTENSIONS})$`, 'is')

/** An SSH key name may have a host suffix, as in `id_rsa.example.com`. */
const SSH_KEY = /\/id_(rsa|dsa|ecdsa|ed25519)[^/]*$/i
const PUBLIC_KEY_OR_SOURCE = /\.(pub|md|[cm]?[jt]sx?|py|rb|go|rs|java|c|h|cpp|sh)$/i

/** A file with such a name, or directly in such a directory, is secret if it is a data file, not source or prose. */
const SECRET_KEYWORD_NAME =
  /\/(\.?(client[_-])?(secret|credential)s?([._ \d-][^/]*)?|\.?(secrets|credentials)\/[^/]+)$/i
const DATA_FILE = /(\/\.?[^./]+|\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|plist|csv|txt|tfvars|enc|db|local))$/i

const TEMPLATE_SUFFIX = /[._-](example|sample|template|dist)(\.(json|ya?ml|toml))?$/i

/** Suffixes that editors, file managers and users append to the name of a backup copy. */
const BACKUP_SUFFIX = new RegExp(
  `${joinAlternatives([/[~#]/, /[._ -](bak|bkp?|backup|old|orig|save|copy|new|prev|tmp|sw[op]|txt|gz)\d*/, /[._ -]\d+/, / \((copy|\d+)\)| -/])}$`,
  'i',
)
const BACKUP_PREFIX = /\/(#|copy of )([^/]+)$/i
const SWAP_FILE = /\/\.([^/]+)\.sw[op]$/i

/** Matches every secret path. A search tests each file, and this fast check excludes most of them. */
const SECRET_PATH_PREFILTER =
  /\/\.|id_|secret|credential|shadow|\.(env|pem|key|p8|p12|pfx|ppk|jks|kdbx|tfstate)|environ/i

/** A directory `path` must end in a slash, because a directory named `credentials` or `.env` is not itself secret. */
export function isSecretPath(path: string): boolean {
  const rootedPath = `/${path}`
  if (!SECRET_PATH_PREFILTER.test(rootedPath)) return false
  if (SECRET_DIRECTORY.test(rootedPath)) return true
  const pathVariants = [rootedPath, rootedPath.replace(SWAP_FILE, '/$1')].flatMap(listPathAndOriginals)
  if (pathVariants.some((variant) => TEMPLATE_SUFFIX.test(variant))) return false
  const isPublicOrSource = pathVariants.some((variant) => PUBLIC_KEY_OR_SOURCE.test(variant))
  return pathVariants.some((variant) => SECRET_FILE.test(variant) || (!isPublicOrSource && hasSecretFileName(variant)))
}

const hasSecretFileName = (path: string): boolean =>
  SSH_KEY.test(path) || (SECRET_KEYWORD_NAME.test(path) && DATA_FILE.test(path))

/** Returns `path` and each path of which it may be a backup: `a.key.bak~`, `a.key.bak`, `a.key`. */
function listPathAndOriginals(path: string): string[] {
  const originalPath = path.replace(BACKUP_PREFIX, '/$2').replace(BACKUP_SUFFIX, '')
  return originalPath === path ? [path] : [path, ...listPathAndOriginals(originalPath)]
}
