// Generates the license notices for the bundled packages.
import { readdirSync, readFileSync } from 'node:fs'

const NOTICE_FILE_PATTERN = /^(licen[cs]e|copying|notice)/i

/** Returns the directory of the package that contains `path`. */
const getPackageDirectory = (path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path)?.[0]

function formatNotice(directory) {
  const { name, version, license, author } = JSON.parse(readFileSync(`${directory}/package.json`, 'utf8'))
  const files = readdirSync(directory, { withFileTypes: true }).filter(
    (file) => file.isFile() && NOTICE_FILE_PATTERN.test(file.name),
  )
  const texts = files.map((file) => readFileSync(`${directory}/${file.name}`, 'utf8').trim())
  const attribution = author ? ` Its author is ${author.name ?? author}.` : ''
  const notice =
    texts.length > 0 ? `\`\`\`\`text\n${texts.join('\n\n')}\n\`\`\`\`` : `It ships no licence file.${attribution}`
  return `## ${name} ${version}\n\nLicence: ${license ?? 'see below'}\n\n${notice}\n`
}

/** `inputs` lists the paths of all bundled source files. */
export function generateLicenseNotices(inputs) {
  const directories = new Set(inputs.flatMap((path) => getPackageDirectory(path) ?? []))
  const notices = [...new Set([...directories].map(formatNotice))].sort()
  const { source, version, license, author } = JSON.parse(readFileSync('catalogue/source.json', 'utf8'))
  const introduction = [
    '# Third-party licences\n',
    `The data in \`catalogue/\` is from ${source} ${version}, by ${author}, under the ${license} licence.`,
    'The files in `dist/` contain code from the packages below.\n',
  ]
  return [...introduction, ...notices].join('\n')
}
