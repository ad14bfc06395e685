/* The body of a stand-in that depends on nvidia and owns the device node /dev/NODE. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

const char *nvidia_version(void);

static const struct file_operations operations = { .owner = THIS_MODULE };
static struct miscdevice node = {
	.minor = MISC_DYNAMIC_MINOR, .name = NODE, .fops = &operations, .mode = 0666,
};

static int __init client_init(void)
{
	pr_info(NODE ": Loaded for driver %s\n", nvidia_version());
	return misc_register(&node);
}

static void __exit client_exit(void)
{
	misc_deregister(&node);
}

module_init(client_init);
module_exit(client_exit);
MODULE_VERSION("580.65.06");
MODULE_LICENSE("GPL");
